/* Messages between reliable and unreliable datagram endpoints. */
#include <pthread.h>

#include "ofi/fixture.h"

#define LARGE ((size_t)300000)

/* Around each change of method: at hand, copied, shared between both sides, offered everywhere. */
static const size_t sizes[] = { 0,     1,     88,    89,    97,     1024,   1025,
				16384, 16385, 24576, 65537, 131072, 131073, 1048579 };

static void send_and_receive(struct pair *pair, size_t size, bool expected)
{
	uint8_t *sent = pattern(size, (unsigned)size), *received = calloc(1, size + 1);

	if (expected)
		OK(fi_trecv(pair->b.ep, received, size + 1, NULL, pair->b.peer, 7, 0, received));
	OK(fi_tsenddata(pair->a.ep, sent, size, NULL, ~size, pair->a.peer, 7, sent));
	if (!expected) {
		flush(&pair->a, &pair->b);
		OK(fi_trecv(pair->b.ep, received, size + 1, NULL, pair->b.peer, 7, 0, received));
	}

	struct fi_cq_tagged_entry entry = completion(pair->b.rx);

	assert_ptr_equal(entry.op_context, received);
	assert_int_equal(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
	assert_int_equal(entry.len, size);
	assert_int_equal(entry.data, ~size);
	assert_int_equal(entry.tag, 7);
	OK(memcmp(received, sent, size));
	assert_int_equal(received[size], 0);
	entry = completion(pair->a.tx);
	assert_ptr_equal(entry.op_context, sent);
	assert_int_equal(entry.flags, FI_TAGGED | FI_SEND);
	free(sent);
	free(received);
}

static void every_size_arrives_whether_expected_or_not(void **state)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		send_and_receive(*state, sizes[i], true);
		send_and_receive(*state, sizes[i], false);
	}
}

static void buffer_lists_need_not_be_cut_alike(void **state)
{
	struct pair *pair = *state;

	for (size_t i = 0; i < 3 * COUNT(sizes); i++) {
		size_t size = sizes[i / 3], third = size / 3;
		uint8_t *sent = pattern(size, 1), *received = calloc(1, size + 1);
		struct iovec from[] = { { sent, third },
					{ NULL, 0 },
					{ sent + third, size - third } };
		struct iovec to[] = { { received, size - third },
				      { received + size - third, third } };

		if (i % 3 == 0)
			from[0].iov_len = size;
		if (i % 3 == 1)
			to[0].iov_len = size;
		OK(fi_recvv(pair->b.ep, to, NULL, i % 3 == 1 ? 1 : 2, FI_ADDR_UNSPEC, NULL));
		OK(fi_sendv(pair->a.ep, from, NULL, i % 3 ? 3 : 1, pair->a.peer, NULL));
		assert_int_equal(completion(pair->b.rx).len, size);
		completion(pair->a.tx);
		OK(memcmp(received, sent, size));
		free(sent);
		free(received);
	}
}

static void a_short_receive_gets_what_fits_and_an_error(void **state)
{
	struct pair *pair = *state;

	for (size_t i = 1; i < COUNT(sizes); i++) {
		size_t size = sizes[i], room = size / 2;
		uint8_t *sent = pattern(size, 2), *received = calloc(1, size);

		OK(fi_recv(pair->b.ep, received, room, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_send(pair->a.ep, sent, size, NULL, pair->a.peer, NULL));

		struct fi_cq_err_entry entry = failure(pair->b.rx, FI_ETRUNC);

		assert_int_equal(entry.len, room);
		assert_int_equal(entry.olen, size - room);
		assert_non_null(strstr(
			fi_cq_strerror(pair->b.rx, entry.prov_errno, entry.err_data, NULL, 0),
			"post a larger one"));
		OK(memcmp(received, sent, room));
		assert_int_equal(received[room], 0);
		completion(pair->a.tx);
		free(sent);
		free(received);
	}
}

static void search(struct side *side, struct iovec buffer, uint64_t tag, struct fi_context *context,
		   uint64_t flags)
{
	struct fi_msg_tagged message = {
		&buffer, NULL, 1, FI_ADDR_UNSPEC, tag, .context = context
	};

	OK(fi_trecvmsg(side->ep, &message, flags));
}

static void messages_can_be_peeked_claimed_and_discarded(void **state)
{
	struct pair *pair = *state;
	struct side *b = &pair->b;
	struct iovec none = { 0 };
	struct fi_context claim;

	for (size_t size = 3; size <= LARGE; size *= 100000) {
		uint8_t *sent = pattern(size, 3), *received = calloc(1, size);

		for (uint64_t tag = 1; tag <= 3; tag++)
			OK(fi_tsend(pair->a.ep, sent, size, NULL, pair->a.peer, tag, NULL));
		flush(&pair->a, b);
		search(b, none, 1, &claim, FI_PEEK);
		assert_int_equal(completion(b->rx).len, size);
		search(b, none, 1, &claim, FI_PEEK | FI_CLAIM);
		completion(b->rx);
		search(b, none, 1, NULL, FI_PEEK);
		failure(b->rx, FI_ENOMSG);
		search(b, (struct iovec){ received, size }, 1, &claim, FI_CLAIM);
		assert_int_equal(completion(b->rx).len, size);
		OK(memcmp(received, sent, size));

		search(b, none, 2, &claim, FI_PEEK | FI_DISCARD);
		completion(b->rx);
		search(b, none, 3, &claim, FI_PEEK | FI_CLAIM);
		completion(b->rx);
		search(b, none, 3, &claim, FI_CLAIM | FI_DISCARD);
		completion(b->rx);
		for (uint64_t tag = 1; tag <= 3; tag++) {
			search(b, none, tag, NULL, FI_PEEK);
			failure(b->rx, FI_ENOMSG);
			completion(pair->a.tx);
		}
		free(sent);
		free(received);
	}
}

static void a_cancelled_receive_matches_nothing(void **state)
{
	struct pair *pair = *state;
	char first = 0, second = 0;

	OK(fi_trecv(pair->b.ep, &first, 1, NULL, FI_ADDR_UNSPEC, 5, 0, &first));
	OK(fi_trecv(pair->b.ep, &second, 1, NULL, FI_ADDR_UNSPEC, 5, 0, &second));
	OK(fi_cancel(&pair->b.ep->fid, &first));
	assert_ptr_equal(failure(pair->b.rx, FI_ECANCELED).op_context, &first);
	OK(fi_tinject(pair->a.ep, "x", 1, pair->a.peer, 5));
	assert_ptr_equal(completion(pair->b.rx).op_context, &second);
	assert_int_equal(first, 0);
	assert_empty(pair->a.tx);
}

static void a_sender_is_known_once_it_is_inserted(void **state)
{
	struct pair *pair = *state;
	struct fi_cq_tagged_entry entry;
	struct side stranger;
	fi_addr_t source;
	char byte;

	side_open(&stranger, FI_EP_RDM, FI_TAGGED);
	stranger.peer = insert(&stranger, name_of(&pair->b.ep->fid));
	OK(fi_trecv(pair->b.ep, &byte, 1, NULL, pair->b.peer, 1, 0, NULL));
	OK(fi_tinject(stranger.ep, "1", 1, stranger.peer, 1));
	OK(fi_tinject(stranger.ep, "2", 1, stranger.peer, 1));
	flush(&stranger, &pair->b);

	OK(fi_trecv(pair->b.ep, &byte, 1, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	assert_int_equal(fi_cq_readfrom(pair->b.rx, &entry, 1, &source), 1);
	assert_int_equal(source, FI_ADDR_NOTAVAIL);

	fi_addr_t address = insert(&pair->b, name_of(&stranger.ep->fid));

	OK(fi_trecv(pair->b.ep, &byte, 1, NULL, address, 1, 0, NULL));
	assert_int_equal(fi_cq_readfrom(pair->b.rx, &entry, 1, &source), 1);
	assert_int_equal(source, address);
	assert_int_equal(byte, '2');
	side_close(&stranger);
}

static void a_multi_receive_buffer_is_released_by_its_last_message(void **state)
{
	struct pair *pair = *state;
	uint8_t *sent = pattern(LARGE, 4), *buffer = malloc(LARGE + 250);
	struct fi_msg message = { &(struct iovec){ buffer, LARGE + 250 }, NULL, 1, FI_ADDR_UNSPEC,
				  .context = buffer };
	size_t total = 0;

	OK(fi_inject(pair->a.ep, sent, 100, pair->a.peer));
	flush(&pair->a, &pair->b);
	OK(fi_recvmsg(pair->b.ep, &message, FI_MULTI_RECV));
	OK(fi_send(pair->a.ep, sent, LARGE, NULL, pair->a.peer, NULL));
	OK(fi_inject(pair->a.ep, sent, 100, pair->a.peer));
	for (int i = 0; i < 3; i++) {
		struct fi_cq_tagged_entry entry = completion(pair->b.rx);

		assert_int_equal(entry.flags & FI_MULTI_RECV, i == 2 ? FI_MULTI_RECV : 0);
		OK(memcmp(entry.buf, sent, entry.len));
		total += entry.len;
	}
	assert_int_equal(total, LARGE + 200);
	completion(pair->a.tx);
	free(sent);
	free(buffer);
}

static void match_complete_and_fence_wait_for_the_receive(void **state)
{
	struct pair *pair = *state;
	char byte = 'm', got;
	struct fi_msg_tagged message = {
		&(struct iovec){ &byte, 1 }, NULL, 1, pair->a.peer, 1, .context = &byte
	};

	OK(fi_tsendmsg(pair->a.ep, &message, FI_MATCH_COMPLETE));
	flush(&pair->a, &pair->b);
	message.tag = 2;
	message.context = NULL;
	OK(fi_tsendmsg(pair->a.ep, &message, FI_FENCE));
	flush(&pair->b, &pair->a);
	assert_empty(pair->a.tx);
	OK(fi_trecv(pair->b.ep, &got, 1, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	assert_ptr_equal(completion(pair->a.tx).op_context, &byte);
	assert_null(completion(pair->a.tx).op_context);
	completion(pair->b.rx);
	assert_int_equal(got, 'm');
}

static void an_offer_fails_on_the_side_that_remains(void **state)
{
	struct pair *pair = *state;
	uint8_t *bytes = pattern(LARGE, 6);

	OK(fi_tsend(pair->a.ep, bytes, LARGE, NULL, pair->a.peer, 1, bytes));
	OK(fi_tsend(pair->b.ep, bytes, LARGE, NULL, pair->b.peer, 1, NULL));
	flush(&pair->a, &pair->b);
	flush(&pair->b, &pair->a);
	OK(fi_close(&pair->b.ep->fid));
	pair->b.ep = NULL;
	assert_ptr_equal(failure(pair->a.tx, FI_ECONNRESET).op_context, bytes);
	OK(fi_trecv(pair->a.ep, bytes, LARGE, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));

	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cq_sread(pair->a.rx, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
	free(bytes);
}

static void a_send_waits_for_its_destination_to_appear(void **state)
{
	struct pair *pair = *state;
	struct sockaddr_in name = name_of(&pair->b.ep->fid);
	char byte = 0;

	OK(fi_close(&pair->b.ep->fid));
	OK(fi_send(pair->a.ep, "y", 1, NULL, pair->a.peer, NULL));
	assert_empty(pair->a.tx);
	side_add_endpoint(&pair->b, pair->b.info);
	OK(fi_setname(&pair->b.ep->fid, &name, sizeof(name)));
	OK(fi_enable(pair->b.ep));
	OK(fi_recv(pair->b.ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	completion(pair->b.rx);
	assert_int_equal(byte, 'y');
}

static void bad_calls_are_refused(void **state)
{
	struct side *a = &((struct pair *)*state)->a;
	static char bytes[2048];
	struct iovec many[5] = { 0 };

	assert_int_equal(fi_send(a->ep, bytes, 1, NULL, 99, NULL), -FI_EINVAL);
	assert_int_equal(fi_send(a->ep, bytes, 1, NULL, FI_ADDR_NOTAVAIL, NULL), -FI_EINVAL);
	assert_int_equal(fi_recv(a->ep, bytes, 1, NULL, 99, NULL), -FI_EINVAL);
	assert_int_equal(fi_inject(a->ep, bytes, a->info->tx_attr->inject_size + 1, a->peer),
			 -FI_EMSGSIZE);
	assert_int_equal(fi_sendv(a->ep, many, NULL, COUNT(many), a->peer, NULL), -FI_EINVAL);
	assert_int_equal(fi_recvv(a->ep, many, NULL, COUNT(many), a->peer, NULL), -FI_EINVAL);
	assert_int_equal(fi_close(&a->rx->fid), -FI_EBUSY);
	assert_int_equal(fi_close(&a->domain->fid), -FI_EBUSY);
}

static void datagrams_succeed_with_or_without_a_receiver(void **state)
{
	struct pair pair;
	char byte = 0;

	side_open(&pair.a, FI_EP_DGRAM, FI_MSG);
	side_open(&pair.b, FI_EP_DGRAM, FI_MSG);
	introduce(&pair);
	OK(fi_recv(pair.b.ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_send(pair.a.ep, "d", 1, NULL, pair.a.peer, NULL));
	completion(pair.a.tx);
	completion(pair.b.rx);
	assert_int_equal(byte, 'd');
	side_close(&pair.b);
	OK(fi_send(pair.a.ep, "d", 1, NULL, pair.a.peer, NULL));
	completion(pair.a.tx);
	assert_int_equal(fi_send(pair.a.ep, &byte, pair.a.info->ep_attr->max_msg_size + 1, NULL,
				 pair.a.peer, NULL),
			 -FI_EMSGSIZE);
	side_close(&pair.a);
}

enum {
	THREADS = 3,
	ROUNDS = 200
};

struct worker {
	struct pair *pair;
	uint64_t tag;
	uint8_t *sent, *received;
	int failures;
};

/* Completions go to whichever thread reads first, so each only takes its share of them. */
static void *exchange(void *argument)
{
	struct worker *worker = argument;
	struct pair *pair = worker->pair;
	struct fi_cq_tagged_entry entry;

	for (size_t i = 0; i < ROUNDS; i++) {
		size_t size = i % 50 ? 100 : LARGE,
		       at = i / 50 * LARGE + (i % 50 ? 4 * LARGE + i % 50 * 100 : 0);

		worker->failures += fi_trecv(pair->b.ep, worker->received + at, size, NULL,
					     FI_ADDR_UNSPEC, worker->tag, 0, NULL) != 0;
		worker->failures += fi_tsend(pair->a.ep, worker->sent, size, NULL, pair->a.peer,
					     worker->tag, NULL) != 0;
		worker->failures += fi_cq_sread(pair->b.rx, &entry, 1, NULL, PATIENCE_MS) != 1;
		worker->failures += fi_cq_sread(pair->a.tx, &entry, 1, NULL, PATIENCE_MS) != 1;
	}
	return NULL;
}

static void threads_can_share_endpoints_and_queues(void **state)
{
	struct worker workers[THREADS];
	pthread_t threads[THREADS];

	for (unsigned i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){ *state, i, pattern(LARGE, i),
					      .received = malloc(8 * LARGE) };
		OK(pthread_create(&threads[i], NULL, exchange, &workers[i]));
	}
	for (unsigned i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
	for (unsigned i = 0; i < THREADS; i++) {
		OK(workers[i].failures);
		OK(memcmp(workers[i].received + 3 * LARGE, workers[i].sent, LARGE));
		free(workers[i].sent);
		free(workers[i].received);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(every_size_arrives_whether_expected_or_not),
		PAIR_TEST(buffer_lists_need_not_be_cut_alike),
		PAIR_TEST(a_short_receive_gets_what_fits_and_an_error),
		PAIR_TEST(messages_can_be_peeked_claimed_and_discarded),
		PAIR_TEST(a_cancelled_receive_matches_nothing),
		PAIR_TEST(a_sender_is_known_once_it_is_inserted),
		PAIR_TEST(a_multi_receive_buffer_is_released_by_its_last_message),
		PAIR_TEST(match_complete_and_fence_wait_for_the_receive),
		PAIR_TEST(an_offer_fails_on_the_side_that_remains),
		PAIR_TEST(a_send_waits_for_its_destination_to_appear),
		PAIR_TEST(bad_calls_are_refused),
		cmocka_unit_test(datagrams_succeed_with_or_without_a_receiver),
		PAIR_TEST(threads_can_share_endpoints_and_queues),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
