/* What DC carries, between how many, and in which order. */
#include <dirent.h>
#include <endian.h>
#include <malloc.h>

#include "dc/dc_fixture.h"

#define IMMEDIATE 0x01020304

static void send_fills_a_receive_from_its_first_byte_and_names_the_sender(void **state)
{
	static const size_t lengths[] = { 0, 1, 4096, 300 * KIB + 1 };

	interface_from(state);

	struct target target = target_new(node_peer());
	struct qp initiator = initiator_new(node_here());

	for (size_t i = 0; i < RDMUX_COUNT(lengths); i++) {
		struct buffer source = buffer_with_pattern(initiator.node, lengths[i] + 1, i + 1);
		struct buffer sink = buffer_new(target.qp.node, lengths[i] + 1);
		struct work work = { .opcode = i % 2 ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
				     .local = { buffer_slice(source, 0, lengths[i]) },
				     .immediate = IMMEDIATE };

		post_receive(&target.qp, i, sink);
		expect_dc_outcome(&initiator, &target, work, IBV_WC_SUCCESS);

		struct ibv_wc wc = expect_receive(&target.qp, i, IBV_WC_SUCCESS);

		assert_int_equal(wc.opcode, IBV_WC_RECV);
		assert_int_equal(wc.byte_len, lengths[i]);
		assert_int_equal(wc.src_qp, initiator.number);
		assert_int_equal(wc.slid, initiator.node->lid);
		assert_int_equal(wc.sl, initiator.attr.ah_attr.sl);
		assert_int_equal(wc.wc_flags, i % 2 ? IBV_WC_WITH_IMM : 0);
		if (i % 2)
			assert_int_equal(be32toh(wc.imm_data), IMMEDIATE);
		expect_pattern(buffer_slice(sink, 0, lengths[i]), i + 1);
		expect_pattern(buffer_slice(sink, lengths[i], 1), BLANK);
	}
}

static void write_and_read_take_the_path_that_rc_does(void **state)
{
	interface_from(state);

	struct target target = target_new(node_peer());
	struct qp initiator = initiator_new(node_here());
	struct buffer source = buffer_with_pattern(initiator.node, 256 * KIB, 1);
	struct buffer back = buffer_new(initiator.node, source.length);
	struct buffer remote = buffer_new(target.qp.node, source.length);
	struct work write = work_of(IBV_WR_RDMA_WRITE, source, remote);

	/* The first opens the link, and has the pages shared. */
	expect_dc_outcome(&initiator, &target, write, IBV_WC_SUCCESS);
	expect_pattern(remote, 1);
	buffer_fill(source, 2);

	struct traffic before = traffic_now();

	expect_dc_outcome(&initiator, &target, write, IBV_WC_SUCCESS);
	expect_dc_outcome(&initiator, &target, work_of(IBV_WR_RDMA_READ, back, remote),
			  IBV_WC_SUCCESS);
	expect_traffic(before, path_of_writes_and_reads(), 2 * source.length);
	expect_pattern(remote, 2);
	expect_pattern(back, 2);
	expect_no_completion(&target.qp);
}

static void write_with_immediate_data_takes_a_receive_and_leaves_its_buffer(void **state)
{
	interface_from(state);

	struct target target = target_new(node_peer());
	struct qp initiator = initiator_new(node_here());
	struct buffer remote = buffer_new_ragged(target.qp.node, 10000);
	struct buffer unused = buffer_new(target.qp.node, 100);
	struct work work = work_of(IBV_WR_RDMA_WRITE_WITH_IMM,
				   buffer_with_pattern(initiator.node, remote.length, 1), remote);

	work.immediate = IMMEDIATE;
	post_receive(&target.qp, 5, unused);
	expect_dc_outcome(&initiator, &target, work, IBV_WC_SUCCESS);

	struct ibv_wc wc = expect_receive(&target.qp, 5, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.byte_len, remote.length);
	assert_int_equal(be32toh(wc.imm_data), IMMEDIATE);
	expect_pattern(remote, 1);
	expect_pattern(unused, BLANK);
}

static void atomics_change_the_word_and_return_what_it_was(void **state)
{
	interface_from(state);

	struct target target = target_new(node_peer());
	struct qp initiator = initiator_new(node_here());
	struct buffer old = buffer_new(initiator.node, 8);
	struct buffer word = buffer_slice(buffer_new(target.qp.node, 64 * KIB), 8, 8);
	struct work swap = work_of(IBV_WR_ATOMIC_CMP_AND_SWP, old, word);

	buffer_store_word(word, 40);
	expect_dc_outcome(&initiator, &target, work_of(IBV_WR_ATOMIC_FETCH_AND_ADD, old, word),
			  IBV_WC_SUCCESS);
	assert_int_equal(buffer_load_word(old), 40);
	swap.swap = 7;
	for (swap.compare_add = 40; swap.compare_add <= 41; swap.compare_add++) {
		expect_dc_outcome(&initiator, &target, swap, IBV_WC_SUCCESS);
		assert_int_equal(buffer_load_word(old), 41);
	}
	assert_int_equal(buffer_load_word(word), 7);
}

static void initiator_reaches_a_target_of_the_other_interface(void **state)
{
	const enum interface ours = *(const enum interface *)*state;
	enum interface theirs = ours == EXP ? MLX5DV : EXP;

	interface_from(&(void *){ &theirs });

	struct target target = target_new(node_peer());

	interface_from(state);

	struct qp initiator = initiator_new(node_here());

	expect_reaching(&initiator, &target);
}

static void initiator_reaches_more_targets_than_it_keeps_channels_for(void **state)
{
	enum {
		TARGETS = 320,
		WINDOW = QP_DEPTH
	};
	static struct target targets[TARGETS];
	struct node *nodes[] = { node_peer(), node_fork(), node_here() };
	struct qp initiator = initiator_new(node_here());
	struct buffer words = buffer_new(node_here(), TARGETS * 8), sinks[RDMUX_COUNT(nodes)];

	for (size_t i = 0; i < RDMUX_COUNT(nodes); i++)
		sinks[i] = buffer_new(nodes[i], words.length);
	for (size_t i = 0; i < TARGETS; i++) {
		targets[i] = target_new(nodes[i % 3]);
		buffer_store_word(buffer_slice(words, 8 * i, 8), i);
		post_receive(&targets[i].qp, i, buffer_slice(sinks[i % 3], 8 * i, 8));
	}
	for (size_t i = 0; i < TARGETS + WINDOW; i++) {
		if (i >= WINDOW)
			expect_send(&initiator, i - WINDOW, IBV_WC_SUCCESS);
		if (i < TARGETS)
			dc_send(&initiator, &targets[i], i, buffer_slice(words, 8 * i, 8));
	}
	for (size_t i = 0; i < TARGETS; i++) {
		expect_receive(&targets[i].qp, i, IBV_WC_SUCCESS);
		assert_int_equal(buffer_load_word(buffer_slice(sinks[i % 3], 8 * i, 8)), i);
	}
}

static void target_keeps_the_messages_of_many_initiators_apart(void **state)
{
	enum {
		INITIATORS = 9
	};

	interface_from(state);

	struct target target = target_new(node_peer());
	struct node *nodes[] = { node_fork(), node_fork(), node_here() };
	struct qp initiators[INITIATORS];
	struct buffer sinks[INITIATORS];

	for (size_t i = 0; i < INITIATORS; i++) {
		initiators[i] = initiator_new(nodes[i % 3]);
		sinks[i] = buffer_new(target.qp.node, 200 * KIB);
		dc_send(&initiators[i], &target, i,
			buffer_with_pattern(nodes[i % 3], sinks[i].length, initiators[i].number));
	}
	for (size_t i = 0; i < INITIATORS; i++)
		post_receive(&target.qp, i, sinks[i]);
	for (size_t i = 0; i < INITIATORS; i++) {
		struct ibv_wc wc = cq_await(target.qp.node, target.qp.recv_cq);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		expect_pattern(sinks[wc.wr_id], wc.src_qp);
		expect_send(&initiators[i], i, IBV_WC_SUCCESS);
	}
}

/* Each request moves a word between the initiator and a target, so any reordering shows. */
static void random_requests_to_several_targets_take_effect_in_order(void **state)
{
	enum {
		TARGETS = 3,
		ROUNDS = 20,
		BURST = 32
	};

	interface_from(state);

	struct node *node = node_peer();
	struct target targets[TARGETS] = { target_new(node), target_new(node), target_new(node) };
	struct qp initiator = initiator_new(node_here());
	struct buffer word = buffer_slice(buffer_new(node, 4 * KIB), 0, 8);
	struct buffer locals = buffer_new(initiator.node, 8 * BURST);
	uint64_t model = 0, expected[BURST];

	buffer_store_word(word, model);
	for (int round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < BURST; i++) {
			static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE,
								      IBV_WR_RDMA_READ,
								      IBV_WR_ATOMIC_FETCH_AND_ADD };
			struct work work = work_of(opcodes[random_below(3)],
						   buffer_slice(locals, 8 * i, 8), word);
			uint64_t fresh = random_below(UINT32_MAX);

			buffer_store_word(work.local[0], fresh);
			if (work.opcode == IBV_WR_RDMA_WRITE)
				model = fresh;
			expected[i] = model;
			model += work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
			work.id = i;
			/* Even for one target, a later change may overtake a read. */
			work.flags = work.opcode == IBV_WR_RDMA_READ ? 0 : IBV_SEND_FENCE;
			dc_post(&initiator, &targets[random_below(TARGETS)], work);
		}
		for (size_t i = 0; i < BURST; i++) {
			expect_send(&initiator, i, IBV_WC_SUCCESS);
			assert_int_equal(buffer_load_word(buffer_slice(locals, 8 * i, 8)),
					 expected[i]);
		}
	}
}

static void slow_target_holds_up_the_requests_behind_it(void **state)
{
	struct target slow = target_new(node_peer()), quick = target_new(node_peer());
	struct qp initiator = initiator_new(node_here());
	struct buffer source = buffer_with_pattern(initiator.node, 100, 1);
	struct buffer sink = buffer_new(node_peer(), 100), written = buffer_new(node_peer(), 100);
	struct work behind = *(const struct work *)*state;

	expect_reaching(&initiator, &slow);
	expect_reaching(&initiator, &quick);
	behind.local[0] = source;
	behind.remote = written;
	post_receive(&quick.qp, 0, written);
	dc_send(&initiator, &slow, 1, source);
	dc_post(&initiator, &quick, behind);
	pause_microseconds(A_WHILE);
	expect_no_completion(&initiator);
	expect_pattern(written, BLANK);

	post_receive(&slow.qp, 0, sink);
	expect_send(&initiator, 1, IBV_WC_SUCCESS);
	expect_send(&initiator, 0, IBV_WC_SUCCESS);
	expect_pattern(sink, 1);
	expect_pattern(written, 1);
}

static void send_overlaps_one_to_a_known_target_but_completes_after_it(void **state)
{
	struct target slow = target_new(node_peer()), quick = target_new(node_peer());
	struct qp initiator = initiator_new(node_here());
	struct buffer source = buffer_with_pattern(initiator.node, 100, 1);
	struct buffer sink = buffer_new(node_peer(), 100);

	expect_reaching(&initiator, &slow);
	post_receive(&quick.qp, 0, sink);
	dc_send(&initiator, &slow, 1, source);
	dc_send(&initiator, &quick, 2, source);
	expect_receive(&quick.qp, 0, IBV_WC_SUCCESS);
	expect_pattern(sink, 1);
	expect_no_completion(&initiator);
	post_receive(&slow.qp, 0, sink);
	expect_send(&initiator, 1, IBV_WC_SUCCESS);
	expect_send(&initiator, 2, IBV_WC_SUCCESS);
}

struct footprint {
	size_t heap, descriptors, mappings;
};

static struct footprint footprint_now(void)
{
	struct mallinfo2 heap = mallinfo2();
	struct footprint footprint = { .heap = heap.uordblks + heap.hblkhd };
	DIR *descriptors = opendir("/proc/self/fd");
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];

	assert_true(descriptors && maps);
	while (readdir(descriptors))
		footprint.descriptors++;
	while (fgets(line, sizeof(line), maps))
		footprint.mappings += strstr(line, "/memfd:") != NULL;
	closedir(descriptors);
	fclose(maps);
	return footprint;
}

static bool is_back_to(struct footprint before)
{
	struct footprint now = footprint_now();

	/* The allowance is for malloc's caches, and is a few dozen bytes for each initiator. */
	return now.heap <= before.heap + 8 * KIB && now.descriptors <= before.descriptors &&
	       now.mappings <= before.mappings;
}

/* A process with several initiators sends, and then exits or is killed. */
static void visit(const struct target *target, struct buffer sink, bool killed)
{
	struct node *node = node_fork();
	struct buffer source = buffer_with_pattern(node, sink.length, node->pid);

	for (int i = 0; i < 8; i++) {
		struct qp initiator = initiator_new(node);

		post_receive(&target->qp, 0, sink);
		dc_send(&initiator, target, 0, source);
		expect_receive(&target->qp, 0, IBV_WC_SUCCESS);
		expect_send(&initiator, 0, IBV_WC_SUCCESS);
	}
	expect_pattern(sink, node->pid);
	(killed ? node_kill : node_end)(node);
}

static void target_keeps_nothing_of_initiators_that_have_gone(void **state)
{
	struct target target = target_new(node_here());
	struct buffer sink = buffer_new(node_here(), 100);

	visit(&target, sink, false);
	visit(&target, sink, true);

	struct footprint before = footprint_now();

	for (int i = 0; i < 32; i++)
		visit(&target, sink, i % 2);
	wait_until(is_back_to(before));
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST_BOTH(send_fills_a_receive_from_its_first_byte_and_names_the_sender),
		TEST_BOTH(write_and_read_take_the_path_that_rc_does),
		TEST_BOTH(write_with_immediate_data_takes_a_receive_and_leaves_its_buffer),
		TEST_BOTH(atomics_change_the_word_and_return_what_it_was),
		TEST_BOTH(initiator_reaches_a_target_of_the_other_interface),
		TEST(initiator_reaches_more_targets_than_it_keeps_channels_for),
		TEST_BOTH(target_keeps_the_messages_of_many_initiators_apart),
		TEST_BOTH(random_requests_to_several_targets_take_effect_in_order),
		TEST_WITH(slow_target_holds_up_the_requests_behind_it, "a write",
			  &(struct work){ .opcode = IBV_WR_RDMA_WRITE }),
		TEST_WITH(slow_target_holds_up_the_requests_behind_it, "a fenced send",
			  (&(struct work){ .opcode = IBV_WR_SEND, .flags = IBV_SEND_FENCE })),
		TEST(send_overlaps_one_to_a_known_target_but_completes_after_it),
		TEST(target_keeps_nothing_of_initiators_that_have_gone),
	};

	return run_tests_apart(tests, argv);
}
