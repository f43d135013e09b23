/* assist.c: long writes and reads of which a peer that polls copies a part. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "verbs/fixture/fixture.h"

#define LENGTH (4 * MIB)
#define ROUNDS 40

/* In memory that the peer shares with the test. */
struct poller {
	struct ibv_cq *cq;
	struct buffer target;
	atomic_bool stop;
	_Atomic long faults; /* of its thread */
	/* Set by the test, and cleared by the peer once it has seen that byte and all before it. */
	_Atomic uint8_t awaited;
};

static void keep_polling(void *argument)
{
	struct poller *poller = *(struct poller **)argument;
	const uint8_t *bytes = poller->target.bytes, *last = bytes + poller->target.length - 1;
	struct rusage usage;
	struct ibv_wc wc;

	while (!poller->stop) {
		uint8_t awaited = poller->awaited;

		assert_int_equal(ibv_poll_cq(poller->cq, 1, &wc), 0);
		getrusage(RUSAGE_THREAD, &usage);
		poller->faults = usage.ru_minflt;
		if (awaited && __atomic_load_n(last, __ATOMIC_ACQUIRE) == awaited) {
			assert_memory_equal(bytes, bytes + 1, last - bytes);
			poller->awaited = 0;
		}
	}
}

struct scene {
	struct pair pair;
	struct buffer local, remote;
	struct poller *poller;
};

static struct scene scene_new(void)
{
	struct scene scene = { .poller = mmap(NULL, sizeof(*scene.poller), PROT_READ | PROT_WRITE,
					      MAP_SHARED | MAP_ANONYMOUS, -1, 0) };

	scene.pair = pair_connect(IBV_QPT_RC);
	scene.local = buffer_new_ragged(scene.pair.a.node, LENGTH);
	scene.remote = buffer_new(scene.pair.b.node, LENGTH);
	scene.poller->cq = scene.pair.b.recv_cq;
	scene.poller->target = scene.remote;
	expect_working(&scene.pair.a, &scene.pair.b);
	return scene;
}

static void start_polling(struct scene *scene)
{
	scene->poller->stop = false;
	scene->poller->faults = 0;
	node_begin(scene->pair.b.node, keep_polling, &scene->poller);
	wait_until(scene->poller->faults);
}

static void stop_polling(struct scene *scene)
{
	scene->poller->stop = true;
	node_finish(scene->pair.b.node, &scene->poller);
}

static void transfer(const struct scene *scene, enum ibv_wr_opcode opcode)
{
	expect_outcome(&scene->pair.a, work_of(opcode, scene->local, scene->remote),
		       IBV_WC_SUCCESS);
}

static void drop_pages(void *argument)
{
	const struct buffer *buffer = argument;

	assert_int_equal(madvise(buffer->bytes, buffer->length, MADV_DONTNEED), 0);
}

/* A thread is charged with the page faults of what it copies. */
static bool peer_takes_faults(struct scene *scene, enum ibv_wr_opcode opcode)
{
	node_call(scene->pair.b.node, drop_pages, &scene->remote);
	start_polling(scene);

	long before = scene->poller->faults;

	transfer(scene, opcode);
	stop_polling(scene);
	return scene->poller->faults - before >= 32;
}

static void the_peer_copies_a_part(void **state)
{
	assert_int_equal(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);

	struct scene scene = scene_new();

	wait_until(peer_takes_faults(&scene, opcode_under_test(state)));
}

static void every_byte_goes_to_its_place(void **state)
{
	struct scene scene = scene_new();
	bool writes = opcode_under_test(state) == IBV_WR_RDMA_WRITE;

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		size_t length = 100 * KIB + random_below(MIB), cut = 1 + random_below(length - 1);
		struct buffer local = buffer_slice(scene.local, random_below(MIB), length);
		struct buffer remote = buffer_slice(scene.remote, random_below(MIB), length);
		struct work work = work_of(opcode_under_test(state), local, remote);

		if (round % 2) {
			work.local[0] = buffer_slice(local, 0, cut);
			work.local[1] = buffer_slice(local, cut, length - cut);
		}
		buffer_fill(writes ? local : remote, round);
		start_polling(&scene);
		expect_outcome(&scene.pair.a, work, IBV_WC_SUCCESS);
		stop_polling(&scene);
		expect_pattern(writes ? remote : local, round);
	}
}

static void the_last_byte_lands_last(void **state)
{
	struct scene scene = scene_new();

	start_polling(&scene);
	for (uint8_t round = 1; round <= ROUNDS; round++) {
		memset(scene.local.bytes, round, LENGTH);
		scene.poller->awaited = round;
		transfer(&scene, IBV_WR_RDMA_WRITE);
		wait_until(!scene.poller->awaited);
	}
	stop_polling(&scene);
}

struct interruption {
	struct node *node;
	void (*act)(struct node *node);
	unsigned delay;
	atomic_bool done;
};

static void *interrupt(void *argument)
{
	struct interruption *interruption = argument;

	pause_microseconds(interruption->delay);
	interruption->act(interruption->node);
	interruption->done = true;
	return NULL;
}

/* Returns the status of the last request. */
static enum ibv_wc_status transfer_until(const struct scene *scene, enum ibv_wr_opcode opcode,
					 void (*act)(struct node *node))
{
	struct interruption interruption = { scene->pair.b.node, act, 1000 + random_below(2000),
					     false };
	const struct qp *qp = &scene->pair.a;
	enum ibv_wc_status status;
	pthread_t thread;
	bool last;

	assert_int_equal(pthread_create(&thread, NULL, interrupt, &interruption), 0);
	do {
		last = interruption.done;
		post(qp, work_of(opcode, scene->local, scene->remote));
		status = cq_await(qp->node, qp->send_cq).status;
	} while (!last && status == IBV_WC_SUCCESS);
	pthread_join(thread, NULL);
	return status;
}

static void a_peer_that_is_stopped_holds_nothing_up_and_adds_nothing_later(void **state)
{
	struct scene scene = scene_new();

	for (uint64_t round = 1; round <= ROUNDS / 2; round++) {
		start_polling(&scene);
		assert_int_equal(transfer_until(&scene, opcode_under_test(state), node_stop),
				 IBV_WC_SUCCESS);
		buffer_fill(scene.local, 2 * round);
		transfer(&scene, IBV_WR_RDMA_WRITE);
		buffer_fill(scene.local, 2 * round + 1);
		node_resume(scene.pair.b.node);
		stop_polling(&scene);
		expect_pattern(scene.remote, 2 * round);
		expect_pattern(scene.local, 2 * round + 1);
	}
}

/* Its parent may be too busy to reap it. */
static void kill_and_leave(struct node *node)
{
	siginfo_t ended;

	assert_int_equal(kill(node->pid, SIGKILL), 0);
	assert_int_equal(waitid(P_PID, node->pid, &ended, WEXITED | WNOWAIT), 0);
}

static void a_peer_that_is_killed_fails_the_request(void **state)
{
	struct scene scene = scene_new();

	start_polling(&scene);
	assert_int_equal(transfer_until(&scene, opcode_under_test(state), kill_and_leave),
			 IBV_WC_RETRY_EXC_ERR);
	node_kill(scene.pair.b.node);
}

#define TEST_BOTH_WAYS(f) TEST_OPCODE(f, RDMA_WRITE), TEST_OPCODE(f, RDMA_READ)

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST_BOTH_WAYS(the_peer_copies_a_part),
		TEST_BOTH_WAYS(every_byte_goes_to_its_place),
		TEST(the_last_byte_lands_last),
		TEST_BOTH_WAYS(a_peer_that_is_stopped_holds_nothing_up_and_adds_nothing_later),
		TEST_BOTH_WAYS(a_peer_that_is_killed_fails_the_request),
	};

	return run_tests_apart(tests, argv);
}
