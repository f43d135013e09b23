/* atomic.c: fetch-and-add and compare-and-swap. */
#include "verbs/fixture/fixture.h"

static void fetch_and_add_returns_the_old_value_and_wraps(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer old = buffer_new(pair.a.node, 8), word = buffer_new(pair.b.node, 8);

	buffer_store_word(word, UINT64_MAX - 1);
	post_add(&pair.a, 1, old, word, 0x0102030405060708);

	struct ibv_wc wc = expect_send(&pair.a, 1, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, IBV_WC_FETCH_ADD);
	assert_int_equal(wc.byte_len, 8);
	assert_int_equal(buffer_load_word(old), UINT64_MAX - 1);
	assert_int_equal(buffer_load_word(word), 0x0102030405060706);
}

static void compare_and_swap_swaps_only_on_a_full_match(void **state)
{
	static const uint64_t start = 0x1122334455667788;
	static const uint64_t guesses[] = { start ^ 1, start ^ UINT64_C(1) << 63, start };
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer old = buffer_new(pair.a.node, 8), word = buffer_new(pair.b.node, 64 * KIB);
	struct work work = work_of(IBV_WR_ATOMIC_CMP_AND_SWP, old, word);

	buffer_store_word(word, start);
	work.swap = 99;
	for (size_t i = 0; i < RDMUX_COUNT(guesses); i++) {
		work.compare_add = guesses[i];
		buffer_fill(old, BLANK);
		assert_int_equal(expect_outcome(&pair.a, work, IBV_WC_SUCCESS).opcode,
				 IBV_WC_COMP_SWAP);
		assert_int_equal(buffer_load_word(old), start);
		assert_int_equal(buffer_load_word(word), guesses[i] == start ? 99 : start);
	}
	expect_pattern(buffer_slice(word, 8, word.length - 8), BLANK);
}

static void atomics_reach_the_ragged_edges_of_a_region(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer old = buffer_slice(buffer_new(pair.a.node, 16), 3, 8);
	struct buffer region = buffer_new_ragged(pair.b.node, 64 * KIB);
	const size_t offsets[] = { 0, region.length / 2, region.length - 8 };

	for (size_t i = 0; i < RDMUX_COUNT(offsets); i++) {
		struct buffer word = buffer_slice(region, offsets[i], 8);

		buffer_store_word(word, 40);
		post_add(&pair.a, i, old, word, 2);
		expect_send(&pair.a, i, IBV_WC_SUCCESS);
		assert_int_equal(buffer_load_word(old), 40);
		assert_int_equal(buffer_load_word(word), 42);
		buffer_fill(word, BLANK);
	}
	expect_pattern(region, BLANK);
}

static void atomics_take_the_intended_path(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	/* A forked peer's heap is two mappings, and peers map a region's longest one only. */
	struct buffer_options pages = { .length = 64 * KIB, .access = ACCESS_ALL, .mapped = true };
	struct buffer old = buffer_new(pair.a.node, 8), word = buffer_new_with(pair.b.node, pages);
	struct work add = work_of(IBV_WR_ATOMIC_FETCH_AND_ADD, old, word);

	expect_outcome(&pair.a, add, IBV_WC_SUCCESS);

	struct traffic before = traffic_now();

	for (int i = 0; i < 10; i++)
		expect_outcome(&pair.a, add, IBV_WC_SUCCESS);
	expect_traffic(before, path_of_atomics(), 10 * 8);
}

static void more_atomics_than_the_read_depth_wait_their_turn(void **state)
{
	struct pair pair = pair_new(IBV_QPT_RC);
	struct buffer olds = buffer_new(pair.a.node, 8 * QP_DEPTH);
	struct buffer word = buffer_new(pair.b.node, 8);

	pair.a.attr.max_rd_atomic = pair.b.attr.max_dest_rd_atomic = 2;
	pair_start(&pair);
	buffer_store_word(word, 0);
	for (int i = 0; i < QP_DEPTH; i++)
		post_add(&pair.a, i, buffer_slice(olds, 8 * i, 8), word, 1);
	for (int i = 0; i < QP_DEPTH; i++) {
		expect_send(&pair.a, i, IBV_WC_SUCCESS);
		assert_int_equal(buffer_load_word(buffer_slice(olds, 8 * i, 8)), i);
	}
}

static void add_many(void *stream)
{
	stream_run(stream, 2000);
}

static void additions_from_several_processes_sum_exactly(void **state)
{
	struct stream streams[3];
	struct buffer word = buffer_new(node_here(), 64 * KIB);
	uint64_t sum = 0;

	buffer_store_word(word, 0);
	for (size_t i = 0; i < RDMUX_COUNT(streams); i++) {
		struct node *node = i ? node_fork() : node_here();

		streams[i] = (struct stream){
			.qp = pair_between(node, node_here(), IBV_QPT_RC).a,
			.work = work_of(IBV_WR_ATOMIC_FETCH_AND_ADD, buffer_new(node, 8), word),
		};
	}
	for (size_t i = 1; i < RDMUX_COUNT(streams); i++)
		node_begin(streams[i].qp.node, add_many, &streams[i]);
	add_many(&streams[0]);
	for (size_t i = 0; i < RDMUX_COUNT(streams); i++) {
		if (i)
			node_finish(streams[i].qp.node, &streams[i]);
		sum += streams[i].succeeded;
	}
	assert_int_equal(buffer_load_word(word), sum);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(fetch_and_add_returns_the_old_value_and_wraps),
		TEST_IN_ONE_PROCESS(fetch_and_add_returns_the_old_value_and_wraps),
		TEST(compare_and_swap_swaps_only_on_a_full_match),
		TEST(atomics_reach_the_ragged_edges_of_a_region),
		TEST(atomics_take_the_intended_path),
		TEST(more_atomics_than_the_read_depth_wait_their_turn),
		TEST(additions_from_several_processes_sum_exactly),
	};

	return run_tests_apart(tests, argv);
}
