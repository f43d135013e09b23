/* fault_ofi.c: faults in libfabric's terms. Each operation is tried with one, then without. */
#include "debug/fault_fixture.h"
#include "ofi/fixture.h"

#define KEY 42
#define LARGE 300000

static void send_expecting(struct pair *pair, size_t length, int error)
{
	uint8_t *sent = pattern(length, 1), *received = calloc(1, length);

	POST(fi_send(pair->a.ep, sent, length, NULL, pair->a.peer, NULL));
	if (error) {
		failure(pair->a.tx, error);
	} else {
		OK(fi_recv(pair->b.ep, received, length, NULL, FI_ADDR_UNSPEC, NULL));
		assert_int_equal(completion(pair->b.rx).len, length);
		completion(pair->a.tx);
		OK(memcmp(sent, received, length));
	}
	free(sent);
	free(received);
}

static void each_status_is_an_error_that_the_endpoint_outlives(void **state)
{
	static const struct {
		const char *status;
		int error;
	} cases[] = {
		{ "retry-exc", FI_ETIMEDOUT }, { "rnr-retry-exc", FI_ENORX },
		{ "rem-access", FI_EACCES },   { "rem-inv-req", FI_EINVAL },
		{ "rem-op", FI_EIO },          { "general", FI_EIO },
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		for (size_t length = 8; length <= LARGE; length += LARGE - 8) {
			inject(getpid(), "after=1,status=%s", cases[i].status);
			send_expecting(*state, length, 0);
			send_expecting(*state, length, cases[i].error);
			send_expecting(*state, length, 0);
		}
	}
}

static void a_failed_write_lands_nothing(void **state)
{
	struct pair *pair = *state;
	char target[8] = "";
	struct fid_mr *mr;

	inject(getpid(), "op=reg,errno=ENOMEM;op=write,status=rem-access");
	assert_int_equal(
		fi_mr_reg(pair->b.domain, target, 8, FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL),
		-FI_ENOMEM);
	OK(fi_mr_reg(pair->b.domain, target, 8, FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
	POST(fi_write(pair->a.ep, "data", 5, NULL, pair->a.peer, 0, KEY, NULL));
	failure(pair->a.tx, FI_EACCES);
	assert_string_equal(target, "");
	POST(fi_write(pair->a.ep, "data", 5, NULL, pair->a.peer, 0, KEY, NULL));
	completion(pair->a.tx);
	assert_string_equal(target, "data");
	OK(fi_close(&mr->fid));
}

static void sends_fail_only_while_an_outage_lasts(void **state)
{
	send_expecting(*state, 8, 0);
	inject(getpid(), "port=down");
	send_expecting(*state, 8, FI_ENETDOWN);
	inject(getpid(), "port=up;cut,peer=127.0.0.1");
	send_expecting(*state, LARGE, FI_EHOSTUNREACH);
	inject(getpid(), "clear");
	send_expecting(*state, LARGE, 0);
}

static void a_delayed_send_arrives_before_it_completes(void **state)
{
	struct pair *pair = *state;
	char received[8];

	inject(getpid(), "nth=1,delay=3600s;nth=2,status=general");
	OK(fi_recv(pair->b.ep, received, sizeof(received), NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_send(pair->a.ep, "data", 5, NULL, pair->a.peer, NULL));
	completion(pair->b.rx);
	assert_empty(pair->a.tx);
	POST(fi_send(pair->a.ep, "data", 5, NULL, pair->a.peer, NULL));
	completion(pair->a.tx);
	failure(pair->a.tx, FI_EIO);
}

static void datagrams_are_dropped_and_reordered(void **state)
{
	struct pair pair = { 0 };
	char received[5] = "";

	side_open(&pair.a, FI_EP_DGRAM, FI_MSG);
	side_open(&pair.b, FI_EP_DGRAM, FI_MSG);
	introduce(&pair);
	inject(getpid(), "nth=2,drop;nth=3,reorder,for=3600s");
	for (unsigned i = 0; i < 4; i++)
		OK(fi_recv(pair.b.ep, &received[i], 1, NULL, FI_ADDR_UNSPEC, NULL));
	for (const char *letter = "abcde"; *letter; letter++) {
		POST(fi_send(pair.a.ep, letter, 1, NULL, pair.a.peer, NULL));
		completion(pair.a.tx);
	}
	for (unsigned i = 0; i < 4; i++)
		completion(pair.b.rx);
	assert_string_equal(received, "adce");
	side_close(&pair.a);
	side_close(&pair.b);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(each_status_is_an_error_that_the_endpoint_outlives),
		PAIR_TEST(a_failed_write_lands_nothing),
		PAIR_TEST(sends_fail_only_while_an_outage_lasts),
		PAIR_TEST(a_delayed_send_arrives_before_it_completes),
		cmocka_unit_test(datagrams_are_dropped_and_reordered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
