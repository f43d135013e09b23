/* status_ofi.c: what `rdmux status` says of a libfabric program. */
#include <unistd.h>

#include "debug/status_fixture.h"
#include "ofi/fixture.h"

static json_t *status_of_side(const struct side *side)
{
	json_t *endpoint;
	char port[8];
	size_t index;

	snprintf(port, sizeof(port), ":%u", ntohs(name_of(&side->ep->fid).sin_port));
	json_array_foreach(value_at(status_of(getpid()), "endpoints"), index, endpoint)
		if (strstr(json_string_value(value_at(endpoint, "name")), port))
			return endpoint;
	return NULL;
}

static void an_endpoint_shows_what_waits_to_be_matched(void **state)
{
	struct pair *pair = *state;
	char bytes[8] = "";

	for (int i = 0; i < 3; i++)
		POST(fi_tinject(pair->a.ep, bytes, sizeof(bytes), pair->a.peer, 1));
	flush(&pair->a, &pair->b);
	for (int i = 0; i < 2; i++)
		POST(fi_trecv(pair->b.ep, bytes, sizeof(bytes), NULL, FI_ADDR_UNSPEC, 2, 0, NULL));
	POST(fi_trecv(pair->b.ep, bytes, sizeof(bytes), NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	completion(pair->b.rx);

	json_t *endpoint = status_of_side(&pair->b);

	expect_text(endpoint, "interface", "libfabric");
	expect_text(endpoint, "type", "RDM");
	expect_text(endpoint, "state", "enabled");
	expect_integer(endpoint, "queues.unexpected.depth", 2);
	expect_integer(endpoint, "queues.receive.depth", 2);
	expect_integer(status_of_side(&pair->a), "queues.send.depth", 0);
}

static void a_truncated_receive_is_an_error_of_its_endpoint(void **state)
{
	struct pair *pair = *state;
	char bytes[8] = "";

	POST(fi_recv(pair->b.ep, bytes, 4, NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_inject(pair->a.ep, bytes, sizeof(bytes), pair->a.peer));
	failure(pair->b.rx, FI_ETRUNC);
	expect_text(status_of_side(&pair->b), "errors.last", fi_strerror(FI_ETRUNC));
	expect_text(status_of(getpid()), "errors.last", "met a receive of 4");
}

static void closed_endpoints_are_not_listed(void **state)
{
	expect_count(status_of(getpid()), "endpoints", 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(an_endpoint_shows_what_waits_to_be_matched),
		PAIR_TEST(a_truncated_receive_is_an_error_of_its_endpoint),
		cmocka_unit_test(closed_endpoints_are_not_listed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
