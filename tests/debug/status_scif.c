/* status_scif.c: what `rdmux status` says of a SCIF program. */
#include <unistd.h>

#include "debug/status_fixture.h"
#include "scif/fixture.h"

static void endpoints_show_their_ports_and_streams(void **state)
{
	struct scif_portID address;
	scif_epd_t listener = listener_new(1, &address), caller = caller_new(address);
	char name[16];

	snprintf(name, sizeof(name), "%u:%u", address.node, address.port);
	expect_text(endpoint_with(status_of(getpid()), "state", "connecting"), "peer", name);

	struct pair pair = { caller, accept_one(listener) };

	assert_true(connect_outcome(caller) > 0);
	send_word(pair.a, 1);
	window_new(pair.b, 0, 2, READ_WRITE);

	json_t *process = status_of(getpid()), *calling = endpoint_with(process, "peer", name);

	expect_text(endpoint_with(process, "state", "listening"), "name", name);
	expect_text(calling, "state", "connected");
	expect_integer(calling, "traffic.bytes_sent", sizeof(uint64_t));
	expect_integer(process, "traffic.bytes_sent", sizeof(uint64_t));
	expect_count(process, "regions", 1);
	expect_integer(process, "regions.0.length", 2 * PAGE);

	pair_close(pair);
	scif_close(listener);
	process = status_of(getpid());
	expect_count(process, "endpoints", 0);
	expect_integer(process, "traffic.bytes_sent", sizeof(uint64_t));
}

static void send_and_wait(scif_epd_t epd)
{
	send_word(epd, 1);
	receive_word(epd);
}

static void an_endpoint_follows_its_descriptor_into_a_child(void **state)
{
	struct pair pair = pair_new();

	send_word(pair.a, 0);
	receive_word(pair.b);

	pid_t child = child_new(send_and_wait, pair.a);

	receive_word(pair.b);

	json_t *process = status_of(child);

	expect_count(process, "endpoints", 1);
	expect_text(process, "endpoints.0.state", "connected");
	expect_integer(process, "traffic.bytes_sent", sizeof(uint64_t));
	send_word(pair.b, 2);
	expect_success(child);
	pair_close(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(endpoints_show_their_ports_and_streams),
		cmocka_unit_test(an_endpoint_follows_its_descriptor_into_a_child),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
