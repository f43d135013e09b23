/*
 * trace_traffic.c: posts known requests for trace.py, which picks a scene by name. It prints one
 * line of JSON with the numbers that the test cannot know.
 */
#include <stdio.h>

#include "verbs/fixture/fixture.h"

#define FIRST_PSN 0xfffffe
#define LENGTH MIB

struct scene {
	struct pair pair;
	struct buffer local, remote;
};

static struct scene scene_new(enum ibv_qp_type type)
{
	static uint8_t bytes[LENGTH];
	struct scene scene = { .pair = pair_new(type) };
	struct qp *a = &scene.pair.a, *b = &scene.pair.b;

	a->attr.sq_psn = FIRST_PSN;
	a->attr.rnr_retry = 1;
	b->attr.min_rnr_timer = 7;
	qp_connect(a, b);
	scene.local = buffer_new(a->node, LENGTH);
	scene.remote = buffer_new_with(
		b->node,
		(struct buffer_options){ .length = LENGTH, .access = ACCESS_ALL, .mapped = true });
	for (size_t i = 0; i < LENGTH; i++)
		bytes[i] = i % 251;
	buffer_store(scene.local, bytes);
	buffer_store_word(scene.remote, 0);
	printf("{\"a\": %u, \"b\": %u, \"pids\": [%d, %d], \"address\": %ju, \"rkey\": %u}\n",
	       a->number, b->number, a->node->pid, b->node->pid,
	       (uintmax_t)(uintptr_t)scene.remote.bytes, scene.remote.rkey);
	fflush(stdout);
	return scene;
}

static void run(const struct scene *scene, enum ibv_wr_opcode opcode, size_t length,
		enum ibv_wc_status status)
{
	struct work work = work_of(opcode, buffer_slice(scene->local, 0, length), scene->remote);

	work.immediate = 0x01020304;
	work.flags = opcode == IBV_WR_SEND_WITH_IMM ? IBV_SEND_SOLICITED : 0;
	work.compare_add = 5;
	work.swap = 6;
	expect_outcome(&scene->pair.a, work, status);
}

static void deliver(const struct scene *scene, enum ibv_wr_opcode opcode, size_t length)
{
	post_receive(&scene->pair.b, 0, scene->remote);
	run(scene, opcode, length, IBV_WC_SUCCESS);
	expect_receive(&scene->pair.b, 0, IBV_WC_SUCCESS);
}

static void reliable(void **state)
{
	struct scene scene = scene_new(IBV_QPT_RC);

	run(&scene, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_WC_SUCCESS);
	run(&scene, IBV_WR_ATOMIC_CMP_AND_SWP, 8, IBV_WC_SUCCESS);
	/* The atomics have overwritten the pattern's start. */
	buffer_store(buffer_slice(scene.local, 0, 8), (uint8_t[]){ 0, 1, 2, 3, 4, 5, 6, 7 });
	deliver(&scene, IBV_WR_SEND, 16);
	deliver(&scene, IBV_WR_SEND_WITH_IMM, 2049);
	deliver(&scene, IBV_WR_RDMA_WRITE_WITH_IMM, 61);
	run(&scene, IBV_WR_RDMA_WRITE, 3000, IBV_WC_SUCCESS);
	run(&scene, IBV_WR_RDMA_READ, 3000, IBV_WC_SUCCESS);
	run(&scene, IBV_WR_RDMA_READ, 100, IBV_WC_SUCCESS);
	run(&scene, IBV_WR_RDMA_WRITE, LENGTH, IBV_WC_SUCCESS);
	scene.remote.rkey++;
	run(&scene, IBV_WR_RDMA_WRITE, 64, IBV_WC_REM_ACCESS_ERR);
}

static void unready(void **state)
{
	struct scene scene = scene_new(IBV_QPT_RC);

	run(&scene, IBV_WR_SEND, 64, IBV_WC_RNR_RETRY_EXC_ERR);
}

static void unconnected(void **state)
{
	struct scene scene = scene_new(IBV_QPT_UD);

	deliver(&scene, IBV_WR_SEND, 64);
	deliver(&scene, IBV_WR_SEND_WITH_IMM, 4096);
}

static void unacknowledged(void **state)
{
	struct scene scene = scene_new(IBV_QPT_UC);

	deliver(&scene, IBV_WR_SEND, 64);
	deliver(&scene, IBV_WR_RDMA_WRITE_WITH_IMM, 1025);
}

/* Until it is killed. */
static void endless(void **state)
{
	struct scene scene = scene_new(IBV_QPT_RC);

	for (;;)
		run(&scene, IBV_WR_RDMA_WRITE, 8 * KIB, IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	const struct test scenes[] = {
		TEST(reliable),
		TEST(unready),
		TEST(unconnected),
		TEST(unacknowledged),
		TEST_IN_ONE_PROCESS(endless),
	};

	return run_tests_apart(scenes, argv);
}
