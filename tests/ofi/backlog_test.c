/* Messages that pile up, at the receiver or at the sender. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ofi/fixture.h"

/* The queues were opened with room for four. */
static void a_hundred_thousand_unexpected_messages_are_found_in_any_order(void **state)
{
	enum {
		MESSAGES = 100000
	};
	struct pair *pair = *state;
	uint32_t *got = calloc(MESSAGES, sizeof(*got));

	for (uint32_t i = 0; i < MESSAGES; i++)
		POST(fi_tinject(pair->a.ep, &i, sizeof(i), pair->a.peer, i));
	flush(&pair->a, &pair->b);
	for (uint32_t i = MESSAGES; i--;)
		OK(fi_trecv(pair->b.ep, &got[i], sizeof(*got), NULL, pair->b.peer, i,
			    UINT64_C(1) << 40, NULL));
	for (uint32_t i = MESSAGES; i--;) {
		assert_int_equal(completion(pair->b.rx).tag, i);
		assert_int_equal(got[i], i);
	}
	free(got);
}

static void sends_beyond_the_bound_on_unexpected_data_wait_and_hold_up_nothing(void **state)
{
	enum {
		SIZE = 16384,
		MESSAGES = 20000
	};
	struct pair *pair = *state;
	uint8_t *sent = pattern(SIZE, 5), *received = malloc(SIZE);
	struct fi_cq_tagged_entry entry;
	size_t completed = 0;

	assert_true((size_t)SIZE * MESSAGES > pair->b.info->rx_attr->total_buffered_recv);
	for (size_t i = 0; i < MESSAGES; i++)
		POST(fi_send(pair->a.ep, sent, SIZE, NULL, pair->a.peer, NULL));
	flush(&pair->a, &pair->b);
	while (fi_cq_read(pair->a.tx, &entry, 1) == 1)
		completed++;
	assert_in_range(completed, 1, MESSAGES / 2);
	for (size_t i = 0; i < MESSAGES; i++)
		OK(fi_recv(pair->b.ep, received, SIZE, NULL, FI_ADDR_UNSPEC, NULL));
	for (size_t i = 0; i < MESSAGES; i++)
		assert_int_equal(completion(pair->b.rx).len, SIZE);
	for (; completed < MESSAGES; completed++)
		completion(pair->a.tx);
	OK(memcmp(received, sent, SIZE));
	free(sent);
	free(received);
}

static bool is_stalled(struct pair *pair, const uint32_t *message, size_t length)
{
	for (int attempt = 0; attempt < 10; attempt++) {
		ssize_t err = fi_inject(pair->a.ep, message, length, pair->a.peer);

		if (!err)
			return false;
		assert_int_equal(err, -FI_EAGAIN);
		flush(&pair->b, &pair->a);
	}
	return true;
}

static void a_full_receiver_stalls_its_senders_and_loses_nothing(void **state)
{
	struct pair *pair = *state;
	uint32_t message[256] = { 0 }, sent = 0;
	size_t most = pair->b.info->rx_attr->total_buffered_recv / sizeof(message);

	for (bool stalled = false; !stalled || sent < most / 2; sent += !stalled) {
		assert_true(sent < most);
		message[0] = sent;
		stalled = is_stalled(pair, message, sizeof(message));
	}
	for (uint32_t i = 0; i < sent; i++) {
		OK(fi_recv(pair->b.ep, message, sizeof(message), NULL, FI_ADDR_UNSPEC, NULL));
		completion(pair->b.rx);
		assert_int_equal(message[0], i);
	}
}

static void closing_an_endpoint_delivers_what_it_had_queued(void **state)
{
	struct pair *pair = *state;
	uint32_t got;

	for (uint32_t i = 0; i < 1000; i++)
		POST(fi_inject(pair->a.ep, &i, sizeof(i), pair->a.peer));
	OK(fi_close(&pair->a.ep->fid));
	pair->a.ep = NULL;
	for (uint32_t i = 0; i < 1000; i++) {
		OK(fi_recv(pair->b.ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, NULL));
		completion(pair->b.rx);
		assert_int_equal(got, i);
	}
}

enum {
	BURST = 200,
	BURST_SIZE = 16384
};

/* In a child. The burst is more than the link holds, and nothing is closed. */
static void send_and_exit(struct sockaddr_in name)
{
	static char bytes[BURST_SIZE];
	static struct side side;

	side_open(&side, FI_EP_RDM, FI_MSG);
	side.peer = insert(&side, name);
	for (int i = 0; i < BURST; i++) {
		bytes[BURST_SIZE - 1] = (char)i;
		POST(fi_send(side.ep, bytes, BURST_SIZE, NULL, side.peer, NULL));
		completion(side.tx);
	}
	exit(0);
}

static void completed_sends_survive_an_exit(void **state)
{
	struct side *b = &((struct pair *)*state)->b;
	struct sockaddr_in name = name_of(&b->ep->fid);
	static char bytes[BURST_SIZE];
	int status;

	OK(fflush(NULL));

	pid_t child = fork();

	if (!child)
		send_and_exit(name);
	assert_int_equal(waitpid(child, &status, 0), child);
	OK(status);
	for (int i = 0; i < BURST; i++) {
		OK(fi_recv(b->ep, bytes, BURST_SIZE, NULL, FI_ADDR_UNSPEC, NULL));
		completion(b->rx);
		assert_int_equal(bytes[BURST_SIZE - 1], (char)i);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(a_hundred_thousand_unexpected_messages_are_found_in_any_order),
		PAIR_TEST(sends_beyond_the_bound_on_unexpected_data_wait_and_hold_up_nothing),
		PAIR_TEST(a_full_receiver_stalls_its_senders_and_loses_nothing),
		PAIR_TEST(closing_an_endpoint_delivers_what_it_had_queued),
		PAIR_TEST(completed_sends_survive_an_exit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
