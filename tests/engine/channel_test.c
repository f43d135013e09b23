/* Channels and endpoints of one process, over its link to itself. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>
#include <sys/wait.h>

#include "core/channel.h"
#include "core/endpoint.h"
#include "core/link.h"
#include "core/progress.h"
#include "init/start.h"
#include "mem/validate.h"
#include "runtime/engine.h"
#include "util/clock.h"
#include "util/settings.h"

#define LARGE ((size_t)48 << 20)
#define PAIRS 12

#define await(condition)                                                                           \
	for (uint64_t deadline = rdmux_now() + 60 * RDMUX_SECOND; !(condition); rdmux_progress(0)) \
	assert_true(rdmux_now() < deadline)

/* A channel and the endpoint that it leads to. Callbacks may run on the progress thread. */
struct pair {
	struct rdmux_lock lock;
	struct rdmux_channel channel;
	struct rdmux_endpoint endpoint;
	uint8_t *landing;
	size_t room;
	unsigned refuse_one_in, seed;
	bool close_on_accept;
	unsigned place; /* of its latest delivery, among all */
	atomic_uint completed, failed, accepted, delivered, abandoned, out_of_order, damaged;
	_Atomic enum rdmux_reason reason;
};

static uint32_t domain;

static void complete(struct rdmux_channel *channel, struct rdmux_request *request,
		     const struct rdmux_syndrome *failure)
{
	struct pair *pair = rdmux_container_of(channel, struct pair, channel);

	pair->out_of_order += request->data != pair->completed;
	if (failure) {
		pair->reason = failure->reason;
		pair->failed++;
	}
	pair->completed++;
}

static struct pair *pair_of(struct rdmux_endpoint *endpoint)
{
	return rdmux_container_of(endpoint, struct pair, endpoint);
}

static bool accept_message(struct rdmux_endpoint *endpoint, const struct rdmux_message *message,
			   struct rdmux_scatter_list *scatter, struct rdmux_syndrome *refusal)
{
	struct pair *pair = pair_of(endpoint);

	if (pair->refuse_one_in && rand_r(&pair->seed) % pair->refuse_one_in == 0)
		return rdmux_refuse(refusal, RDMUX_REASON_NO_RECEIVE, 0);
	if (pair->close_on_accept) {
		rdmux_lock(&pair->lock);
		rdmux_channel_close(&pair->channel);
		rdmux_unlock(&pair->lock);
	}
	scatter->iov[0] = (struct iovec){ pair->landing, pair->room };
	scatter->iov_count = 1;
	pair->accepted++;
	return true;
}

static uint8_t *source;
static unsigned deliveries;

/* A message is the bytes of the source from its tag on. */
static void deliver(struct rdmux_endpoint *endpoint, const struct rdmux_message *message,
		    uintptr_t cookie)
{
	struct pair *pair = pair_of(endpoint);

	pair->out_of_order += message->data != pair->delivered;
	pair->damaged += memcmp(pair->landing, source + message->tag,
				RDMUX_MIN(message->length, pair->room)) != 0;
	pair->place = ++deliveries;
	pair->delivered++;
}

static void abandon(struct rdmux_endpoint *endpoint, uintptr_t cookie)
{
	pair_of(endpoint)->abandoned++;
}

static const struct rdmux_channel_ops channel_ops = { .complete = complete };
static const struct rdmux_endpoint_ops endpoint_ops = {
	.accept = accept_message,
	.deliver = deliver,
	.abandon = abandon,
};

static void pair_open(struct pair *pair, size_t room)
{
	*pair = (struct pair){ .landing = malloc(room), .room = room, .seed = (unsigned)room };
	rdmux_engine_lock();
	assert_int_equal(rdmux_endpoint_open(&pair->endpoint, &endpoint_ops, RDMUX_ENDPOINT_ANY),
			 0);
	rdmux_endpoint_set_qpc(&pair->endpoint, &(struct rdmux_qpc){
							.domain = domain,
							.state = RDMUX_QPC_OPEN,
							.service = RDMUX_SERVICE_LIBFABRIC,
							.rights = RDMUX_RIGHTS_ALL,
						});
	pair->channel = (struct rdmux_channel){
		.ops = &channel_ops,
		.lock = &pair->lock,
		.peer = rdmux_engine_identity()->address,
		.endpoint = pair->endpoint.number,
		.service = RDMUX_SERVICE_LIBFABRIC,
		.not_ready_retries = RDMUX_RETRY_FOREVER,
	};
	rdmux_channel_open(&pair->channel);
	rdmux_engine_unlock();
}

static void pair_close(struct pair *pair)
{
	rdmux_engine_lock();
	rdmux_lock(&pair->lock);
	rdmux_channel_close(&pair->channel);
	rdmux_unlock(&pair->lock);
	rdmux_endpoint_close(&pair->endpoint);
	rdmux_engine_unlock();
	free(pair->landing);
	assert_int_equal(pair->out_of_order, 0);
	assert_int_equal(pair->damaged, 0);
}

struct work {
	struct rdmux_request request;
	struct iovec iov;
};

static void post(struct pair *pair, struct work *work)
{
	work->request.iov = &work->iov;
	work->request.iov_count = 1;
	work->request.length = work->iov.iov_len;
	rdmux_lock(&pair->lock);
	rdmux_channel_post(&pair->channel, &work->request);
	rdmux_unlock(&pair->lock);
}

static void post_send(struct pair *pair, struct work *work, unsigned number, size_t from,
		      size_t length)
{
	*work = (struct work){
		/* Some that nobody awaits, in runs, which must complete like any other. */
		.request = { .operation = RDMUX_SEND,
			     .flags = number / 50 % 2 ? RDMUX_UNAWAITED : 0,
			     .tag = from,
			     .data = number },
		.iov = { source + from, length },
	};
	post(pair, work);
}

/* It comes first, while the ring is fresh. */
static void short_messages_that_are_taken_promptly_touch_little_of_the_ring(void **state)
{
	size_t page = (size_t)getpagesize(), touched = 0;
	static unsigned char resident[RDMUX_WIRE_POOL_BYTES / 4096];
	struct pair pair;
	struct work work;

	pair_open(&pair, 500);
	for (unsigned number = 0; number < 2000; number++) {
		post_send(&pair, &work, number, number, number % 500);
		await(pair.completed > number);
	}

	assert_int_equal(
		mincore(pair.channel.link->out.pool.memory, RDMUX_WIRE_POOL_BYTES, resident), 0);
	for (size_t i = 0; i < RDMUX_WIRE_POOL_BYTES / page; i++)
		touched += resident[i] & 1;
	pair_close(&pair);
	assert_in_range(touched * page, 1, RDMUX_MAX(128 << 10, 2 * page));
}

static void refused_messages_arrive_once_and_in_order_on_many_channels(void **state)
{
	enum {
		MESSAGES = 150,
		LONGEST = 600000
	};
	static struct pair pairs[PAIRS];
	static struct work work[PAIRS][MESSAGES];
	unsigned seed = 7;

	for (unsigned i = 0; i < PAIRS; i++) {
		pair_open(&pairs[i], LONGEST + i);
		pairs[i].refuse_one_in = 4 + i;
	}
	for (unsigned number = 0; number < MESSAGES; number++)
		for (unsigned i = 0; i < PAIRS; i++)
			post_send(&pairs[i], &work[i][number], number, rand_r(&seed) % 4096,
				  rand_r(&seed) % (rand_r(&seed) % 8 ? 100 : LONGEST));
	for (unsigned i = 0; i < PAIRS; i++) {
		await(pairs[i].completed == MESSAGES);
		pair_close(&pairs[i]);
		assert_int_equal(pairs[i].delivered, MESSAGES);
		assert_int_equal(pairs[i].accepted, MESSAGES);
		assert_int_equal(pairs[i].failed, 0);
	}
}

static void short_message_does_not_wait_for_another_channels_long_one(void **state)
{
	struct pair slow, quick;
	struct work long_one, short_one;

	pair_open(&slow, LARGE);
	pair_open(&quick, 8);
	rdmux_engine_lock();
	post_send(&slow, &long_one, 0, 0, LARGE);
	post_send(&quick, &short_one, 0, 0, 8);
	rdmux_engine_unlock();
	await(slow.completed && quick.completed);
	pair_close(&slow);
	pair_close(&quick);
	assert_true(quick.place < slow.place);
}

static void closing_a_channel_in_mid_message_gives_the_receive_back(void **state)
{
	struct pair pair;
	struct work work;

	pair_open(&pair, LARGE);
	pair.close_on_accept = true;
	post_send(&pair, &work, 0, 0, LARGE);
	await(pair.abandoned);
	pair_close(&pair);
	assert_int_equal(pair.delivered + pair.completed, 0);
}

static void bytes_beyond_the_landing_are_dropped(void **state)
{
	struct pair pair;
	struct work work;

	pair_open(&pair, 1000);
	post_send(&pair, &work, 0, 3, 700000);
	await(pair.completed);
	pair_close(&pair);
	assert_int_equal(pair.delivered, 1);
}

static void failed_request_does_not_take_later_ones_with_it(void **state)
{
	struct pair pair;
	uint8_t fetched[8];
	struct work work[3] = {
		[1].request = { .operation = RDMUX_READ, .key = 99, .data = 1 },
		[1].iov = { fetched, sizeof(fetched) },
	};

	pair_open(&pair, 8);
	post_send(&pair, &work[0], 0, 0, 8);
	await(pair.completed == 1);
	pair.delivered = 2;
	post(&pair, &work[1]);
	post_send(&pair, &work[2], 2, 0, 8);
	await(pair.completed == 3);
	pair_close(&pair);
	assert_int_equal(pair.failed, 1);
	assert_int_equal(pair.reason, RDMUX_REASON_NO_REGION);
	assert_int_equal(pair.accepted, 2);
}

static void channel_without_patience_fails_all_when_nobody_has_the_address(void **state)
{
	struct pair pair;
	struct work work[3];

	pair_open(&pair, 8);
	pair.channel.peer.slot = (pair.channel.peer.slot + 1) % RDMUX_SLOTS;
	for (unsigned i = 0; i < RDMUX_COUNT(work); i++)
		post_send(&pair, &work[i], i, 0, 8);
	await(pair.completed == RDMUX_COUNT(work));
	pair_close(&pair);
	assert_int_equal(pair.failed, RDMUX_COUNT(work));
	assert_int_equal(pair.reason, RDMUX_REASON_UNREACHABLE);
}

static void sparse_region_refuses_an_unmapped_address_and_does_not_fault(void **state)
{
	struct rdmux_region everything = {
		.domain = domain,
		.rights = RDMUX_RIGHTS_ALL,
		.key = 5,
		.length = UINT64_MAX,
		.sparse = true,
	};
	struct pair pair;
	uint8_t target[8] = { 0 };
	struct work work[2] = {
		{ { .operation = RDMUX_WRITE, .key = 5, .address = 4096 }, { source, 8 } },
		{ { .operation = RDMUX_WRITE, .key = 5, .address = (uintptr_t)target, .data = 1 },
		  { source, 8 } },
	};

	assert_int_equal(rdmux_region_register(&everything), 0);
	pair_open(&pair, 8);
	post(&pair, &work[0]);
	post(&pair, &work[1]);
	await(pair.completed == 2);
	pair_close(&pair);
	rdmux_region_deregister(&everything);
	assert_int_equal(pair.failed, 1);
	assert_int_equal(pair.reason, RDMUX_REASON_UNMAPPED);
	assert_memory_equal(target, source, sizeof(target));
}

/* An acceptor may go directly before the dialer has read its answer. */
static void lanes_of_a_peer_are_watched_from_the_moment_it_is_dialled(void **state)
{
	struct rdmux_address address = rdmux_engine_identity()->address;
	struct rdmux_link *link;

	address.slot = (address.slot + 2) % RDMUX_SLOTS;

	int listener = rdmux_shm_listen(address.slot);

	assert_true(listener >= 0);
	rdmux_engine_lock();
	assert_int_equal(rdmux_link_find_or_dial(&address, &link), 0);
	*(uint64_t *)(void *)rdmux_shm_conn(link->conn)->theirs->annex = RDMUX_MARK_IN_USE | 7;

	bool seen = rdmux_links_in_use(RDMUX_MARK_KEY, 7);

	rdmux_link_break(link, -ECONNRESET);
	rdmux_engine_unlock();
	close(listener);
	assert_true(seen);
}

static atomic_uint points_passed;

static void pass_cancellation_point(struct rdmux_task *task)
{
	pthread_testcancel();
	points_passed++;
}

/* Often enough that the progress thread does not run all the tasks. */
enum {
	TASKS = 1000
};

static void *work_while_cancelled(void *task)
{
	pthread_cancel(pthread_self());
	rdmux_engine_lock();
	pass_cancellation_point(task);
	rdmux_engine_unlock();
	for (unsigned run = 1; run < TASKS; run++) {
		rdmux_task_defer(task);
		while (points_passed == run)
			rdmux_progress(0);
	}
	pthread_testcancel();
	return NULL;
}

static void cancellation_waits_until_the_engine_lock_is_free(void **state)
{
	static struct rdmux_task task;
	pthread_t thread;
	void *result;

	rdmux_task_init(&task, pass_cancellation_point);
	assert_int_equal(pthread_create(&thread, NULL, work_while_cancelled, &task), 0);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_ptr_equal(result, PTHREAD_CANCELED);
	assert_int_equal(points_passed, TASKS);
}

static uint64_t near_an_edge(unsigned *seed)
{
	static const uint64_t edges[] = { 0, 4096, UINT64_C(1) << 32, UINT64_C(1) << 63 };

	return edges[rand_r(seed) % RDMUX_COUNT(edges)] + rand_r(seed) % 9 - 4;
}

static void range_check_agrees_with_arithmetic_that_cannot_wrap(void **state)
{
	unsigned seed = 3, allowed = 0;

	for (unsigned i = 0; i < 200000; i++) {
		struct rdmux_bounds bounds = { .rights = RDMUX_RIGHT_WRITE,
					       .base = near_an_edge(&seed),
					       .length = near_an_edge(&seed) };
		struct rdmux_request_header claim = { .operation = RDMUX_WRITE,
						      .address = near_an_edge(&seed),
						      .length = near_an_edge(&seed) };
		struct rdmux_syndrome syndrome;
		bool within = claim.address >= bounds.base &&
			      (__uint128_t)claim.address + claim.length <=
				      (__uint128_t)bounds.base + bounds.length;

		assert_int_equal(rdmux_validate_access(&bounds, &claim, &syndrome), within);
		allowed += within;
	}
	assert_true(allowed > 1000);
}

static void every_reason_has_a_text_of_its_own(void **state)
{
	static char texts[RDMUX_REASONS][RDMUX_SYNDROME_TEXT];

	for (unsigned reason = 1; reason < RDMUX_REASONS; reason++) {
		struct rdmux_syndrome syndrome = { reason,
						   { RDMUX_RIGHT_READ, UINT64_MAX, UINT64_MAX } };

		assert_in_range(strlen(rdmux_syndrome_text(&syndrome, texts[reason])), 10,
				RDMUX_SYNDROME_TEXT - 2);
		/* The injected ones differ only in their class. */
		for (unsigned other = 1; other < reason && !strstr(texts[reason], "injected");
		     other++)
			assert_string_not_equal(texts[reason], texts[other]);
	}
}

static void a_lock_that_is_held_across_a_fork_is_free_in_the_child_alone(void **state)
{
	struct rdmux_lock lock = { 0 };
	int status;

	rdmux_lock(&lock);

	pid_t child = fork();

	if (!child)
		_exit(!rdmux_trylock(&lock) || rdmux_trylock(&lock));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_false(rdmux_trylock(&lock));
}

static int start(void)
{
	uint32_t word = 1;

	source = malloc(LARGE);
	for (size_t at = 0; at < LARGE; at += sizeof(word)) {
		word = word * 1664525 + 1013904223;
		memcpy(source + at, &word, sizeof(word));
	}
	domain = rdmux_domain_allocate();
	return rdmux_engine_start();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(refused_messages_arrive_once_and_in_order_on_many_channels),
		cmocka_unit_test(short_message_does_not_wait_for_another_channels_long_one),
		cmocka_unit_test(closing_a_channel_in_mid_message_gives_the_receive_back),
		cmocka_unit_test(bytes_beyond_the_landing_are_dropped),
		cmocka_unit_test(failed_request_does_not_take_later_ones_with_it),
		cmocka_unit_test(channel_without_patience_fails_all_when_nobody_has_the_address),
		cmocka_unit_test(sparse_region_refuses_an_unmapped_address_and_does_not_fault),
		cmocka_unit_test(cancellation_waits_until_the_engine_lock_is_free),
		cmocka_unit_test(a_lock_that_is_held_across_a_fork_is_free_in_the_child_alone),
		cmocka_unit_test(range_check_agrees_with_arithmetic_that_cannot_wrap),
		cmocka_unit_test(every_reason_has_a_text_of_its_own),
	};
	const struct CMUnitTest in_shared_memory[] = {
		cmocka_unit_test(short_messages_that_are_taken_promptly_touch_little_of_the_ring),
		cmocka_unit_test(lanes_of_a_peer_are_watched_from_the_moment_it_is_dialled),
	};

	return start() ||
	       (rdmux_settings()->transport != RDMUX_TRANSPORT_TCP &&
		cmocka_run_group_tests(in_shared_memory, NULL, NULL)) ||
	       cmocka_run_group_tests(tests, NULL, NULL);
}
