/* check_buffers.c: buffers that change too early, and keys that outlive their memory. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "debug/mistakes.h"
#include "verbs/fixture/fixture.h"

#define CHANGED "was changed before its completion was polled"
#define STALE "uses a stale key"
/* More accesses than a region takes to be opened to the direct path. */
#define BUSY 100

static void write_and_wait(const struct qp *qp, struct buffer source, struct buffer target)
{
	expect_outcome(qp, work_of(IBV_WR_RDMA_WRITE, source, target), IBV_WC_SUCCESS);
}

static void send_buffer_is_kept_until_the_poll(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, 100);

	post_receive(&pair.b, 1, buffer_new(pair.b.node, 100));
	post_send(&pair.a, 0x77, source);
	expect_receive(&pair.b, 1, IBV_WC_SUCCESS);
	source.bytes[42] += mistaken(state);
	expect_send(&pair.a, 0x77, IBV_WC_SUCCESS);
	source.bytes[42]++;
	expect_verdict(state, "wr_id 0x77 " CHANGED ", first within bytes 40 to 47");
	expect_verdict(state, "ibv_post_send was called from:");
	expect_verdict(state, __func__);
}

static void unsignalled_write_is_kept_until_a_later_poll(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, AREA);
	struct buffer target = buffer_new(pair.b.node, AREA);
	struct work work = work_of(IBV_WR_RDMA_WRITE, source, target);

	work.unsignalled = true;
	post(&pair.a, work);
	source.bytes[AREA - 1] += mistaken(state);
	write_and_wait(&pair.a, buffer_new(pair.a.node, 8), buffer_slice(target, 0, 8));
	source.bytes[0]++;
	expect_verdict(state, CHANGED);
}

static void unsignalled_datagram_is_kept_until_an_answer(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_UD);
	struct buffer source = buffer_new(pair.a.node, 8);

	post(&pair.a,
	     (struct work){ .opcode = IBV_WR_SEND, .unsignalled = true, .local = { source } });
	source.bytes[0] += mistaken(state);
	expect_working(&pair.b, &pair.a);
	source.bytes[0]++;
	expect_outcome(&pair.a, (struct work){ .opcode = IBV_WR_SEND }, IBV_WC_SUCCESS);
	expect_verdict(state, CHANGED);
}

static void only_inline_data_may_change_at_once(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, 8);
	struct work work = work_of(IBV_WR_RDMA_WRITE, source, buffer_new(pair.b.node, 8));

	work.flags = mistaken(state) ? 0 : IBV_SEND_INLINE;
	for (int i = 0; i < 10; i++) {
		post(&pair.a, work);
		source.bytes[0]++;
		expect_send(&pair.a, 0, IBV_WC_SUCCESS);
	}
	expect_verdict(state, CHANGED);
	assert_int_equal(count_explanations(CHANGED), mistaken(state));
}

static void extended_calls_are_checked_too(void **state)
{
	struct ibv_cq_ex *cq =
		ibv_create_cq_ex(node_here()->context, &(struct ibv_cq_init_attr_ex){ .cqe = 8 });
	struct ibv_qp_init_attr_ex init = qp_defaults(IBV_QPT_RC);

	init.send_cq = cq_keep(ibv_cq_ex_to_cq(cq));
	init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	init.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;

	struct pair pair = { qp_create(node_here(), init), qp_new(node_peer(), IBV_QPT_RC) };
	struct buffer source = buffer_new(pair.a.node, 8), target = buffer_new(pair.b.node, 8);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(pair.a.ibv);

	qp_connect(&pair.a, &pair.b);
	ibv_wr_start(qp);
	qp->wr_id = 1;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, target.rkey, (uintptr_t)target.bytes);
	ibv_wr_set_sge(qp, source.lkey, (uintptr_t)source.bytes, 8);
	assert_int_equal(ibv_wr_complete(qp), 0);
	source.bytes[0] += mistaken(state);
	wait_until(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	ibv_end_poll(cq);
	source.bytes[0]++;
	expect_verdict(state, "ibv_wr_complete was called from:");
}

/* Whatever the scatter list, one changed bit is found. */
static void any_changed_byte_is_found(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, AREA);
	struct buffer target = buffer_new(pair.b.node, AREA);

	for (unsigned round = 1; round <= 4; round++) {
		size_t length = 1 + random_below(1u << 4 * round);
		size_t cut = random_below(length), changed = random_below(length);
		struct work work = work_of(IBV_WR_RDMA_WRITE, buffer_slice(source, 1, cut), target);

		work.local[1] = buffer_slice(source, AREA / 2, length - cut);
		fflush(NULL);

		pid_t child = fork();
		int status;

		if (!child) {
			/* A child may report the same place again, and has its own status. */
			pair = (struct pair){ qp_new(node_here(), IBV_QPT_RC),
					      qp_new(node_here(), IBV_QPT_RC) };
			qp_connect(&pair.a, &pair.b);
			post(&pair.a, work);
			source.bytes[changed < cut ? 1 + changed : AREA / 2 + changed - cut] ^=
				1 << random_below(8);
			expect_send(&pair.a, 0, IBV_WC_SUCCESS);
			exit(round % 2 ? 0 : 3);
		}
		assert_int_equal(waitpid(child, &status, 0), child);
		assert_int_equal(status, W_EXITCODE(round % 2 ? REPORTED : 3, 0));
		assert_int_equal(count_explanations(CHANGED), round);
	}
}

/* Its state is the opcode with which data comes to the half of a buffer that is being sent. */
static void deliver_into_lent_buffer(void **state, bool change_other_half)
{
	enum ibv_wr_opcode opcode = opcode_under_test(state);
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer lent = buffer_new(pair.a.node, 256), half = buffer_slice(lent, 0, 128);
	struct buffer there = buffer_new(pair.b.node, 128);

	buffer_fill(there, 1);
	post_write(&pair.a, 1, lent, buffer_new(pair.b.node, 256));
	if (opcode == IBV_WR_RDMA_READ) {
		post_read(&pair.a, 2, half, there);
		wait_until(__atomic_load_n(&half.bytes[127], __ATOMIC_RELAXED) != lent.bytes[255]);
	} else {
		post_receive(&pair.a, 3, half);
		expect_outcome(&pair.b, work_of(opcode, there, half), IBV_WC_SUCCESS);
	}
	lent.bytes[200] += change_other_half;
	expect_send(&pair.a, 1, IBV_WC_SUCCESS);
	assert_int_equal(count_explanations("check: "), change_other_half);
}

static void delivered_data_is_no_change(void **state)
{
	deliver_into_lent_buffer(state, false);
}

static void delivered_data_excuses_only_itself(void **state)
{
	deliver_into_lent_buffer(state, true);
}

static void direct_writes_of_a_peer_are_no_change(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer lent = buffer_new(pair.a.node, 4 * KIB);
	struct buffer there = buffer_new(pair.b.node, 4 * KIB);
	struct buffer sink = buffer_new(pair.b.node, 4 * KIB);

	for (unsigned round = 1; round <= BUSY; round++) {
		post_write(&pair.a, 1, lent, sink);
		buffer_fill(there, round);
		write_and_wait(&pair.b, there, lent);
		expect_send(&pair.a, 1, IBV_WC_SUCCESS);
	}
	if (variant_is("map"))
		assert_true(traffic_now().bytes[RDMUX_PATH_MAP] > BUSY * lent.length * 3 / 4);
	/* A change of the program's own is still found, when it is repeated. */
	for (struct patience patience = { 0 }; mistaken(state) && !count_explanations(CHANGED);) {
		post_write(&pair.a, 1, lent, sink);
		lent.bytes[0]++;
		expect_send(&pair.a, 1, IBV_WC_SUCCESS);
		patience_spend(&patience, "a report");
	}
	expect_verdict(state, CHANGED);
}

static struct buffer register_area(uint8_t *area, unsigned access)
{
	return buffer_register((struct buffer){ node_here(), .bytes = area, .length = AREA },
			       access);
}

/* Gives the buffer's addresses other memory. The twin registers that anew. */
static struct buffer replace_memory(void **state, struct buffer buffer)
{
	if (!mistaken(state))
		buffer_deregister(buffer);
	map_area(buffer.bytes);
	return mistaken(state) ? buffer : register_area(buffer.bytes, ACCESS_ALL);
}

static void lkey_needs_its_memory(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer target = buffer_new(pair.b.node, AREA);
	struct buffer source = register_area(map_area(NULL), 0);

	write_and_wait(&pair.a, source, target);
	if (mistaken(state))
		munmap(source.bytes, AREA);
	expect_outcome(&pair.a, work_of(IBV_WR_RDMA_WRITE, source, target),
		       mistaken(state) ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
	expect_verdict(state, "ibv_post_send " STALE);
	expect_verdict(state, "ibv_reg_mr was called from:");
}

static void lkey_does_not_cover_new_memory_at_its_address(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = replace_memory(state, register_area(map_area(NULL), 0));

	/* Nor does another registration of the new memory hide that. */
	buffer_deregister(register_area(source.bytes, ACCESS_ALL));
	register_area(source.bytes, 0);
	write_and_wait(&pair.a, source, buffer_new(pair.b.node, AREA));
	expect_verdict(state, "and other memory is there now");
}

static void rkey_does_not_either(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.b.node, AREA);

	write_and_wait(&pair.b, source,
		       replace_memory(state, register_area(map_area(NULL), ACCESS_ALL)));
	expect_verdict(state, "a peer's write " STALE);
}

static void rkey_on_the_direct_path_is_found_stale_in_time(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer there = buffer_new(pair.b.node, 8);
	struct buffer here = register_area(map_area(NULL), ACCESS_ALL);

	for (int i = 0; i < BUSY; i++)
		write_and_wait(&pair.b, there, here);
	here = replace_memory(state, here);
	wait_until((expect_outcome(&pair.b, work_of(IBV_WR_RDMA_READ, there, here), IBV_WC_SUCCESS),
		    !mistaken(state) || count_explanations(STALE)));
	expect_verdict(state, "a peer's read " STALE);
}

static void posted_receive_needs_its_memory(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer target = register_area(map_area(NULL), IBV_ACCESS_LOCAL_WRITE);

	post_receive(&pair.a, 1, target);
	if (mistaken(state))
		retire_area(target.bytes);
	post_send(&pair.b, 2, buffer_new(pair.b.node, 8));
	expect_receive(&pair.a, 1, mistaken(state) ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
	expect_verdict(state, "a receive " STALE);
}

static void send_buffer_stays_mapped_until_the_poll(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer target = buffer_new(pair.b.node, AREA);
	struct buffer source = register_area(map_area(NULL), 0);

	post_receive(&pair.b, 1, target);
	post_send(&pair.a, 2, source);
	expect_receive(&pair.b, 1, IBV_WC_SUCCESS);
	if (mistaken(state))
		munmap(source.bytes, AREA);
	expect_send(&pair.a, 2, IBV_WC_SUCCESS);
	expect_verdict(state, "was unmapped before its completion was polled");
}

/* Registrations that overlap in any way, and come and go in any order, are all sound. */
static void overlapping_registrations_are_not_stale(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer all = { node_here(), .bytes = map_area(NULL), .length = AREA };
	struct buffer target = buffer_new(pair.b.node, AREA), live[4] = { 0 };

	for (int round = 0; round < 60; round++) {
		struct buffer *buffer = &live[random_below(RDMUX_COUNT(live))];
		size_t start = random_below(AREA), length = 1 + random_below(AREA - start);

		if (buffer->mr)
			buffer_deregister(*buffer);
		*buffer = buffer_register(buffer_slice(all, start, length),
					  random_below(2) ? ACCESS_ALL : 0);
		for (buffer = live; buffer < live + RDMUX_COUNT(live); buffer++)
			if (buffer->mr)
				write_and_wait(&pair.a, *buffer, target);
	}
	assert_int_equal(count_explanations("check: "), 0);
}

#define DELIVERY(name)                                                                             \
	TEST_OPCODE(delivered_data_is_no_change, name),                                            \
	{                                                                                          \
		"delivered_data_excuses_only_itself (" #name ")",                                  \
			delivered_data_excuses_only_itself,                                        \
			&(const enum ibv_wr_opcode){ IBV_WR_##name }, .status = REPORTED           \
	}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		MISTAKE(send_buffer_is_kept_until_the_poll),
		MISTAKE(unsignalled_write_is_kept_until_a_later_poll),
		MISTAKE(unsignalled_datagram_is_kept_until_an_answer),
		MISTAKE(only_inline_data_may_change_at_once),
		MISTAKE(extended_calls_are_checked_too),
		TEST_IN_ONE_PROCESS(any_changed_byte_is_found),
		DELIVERY(SEND),
		DELIVERY(RDMA_WRITE),
		DELIVERY(RDMA_READ),
		MISTAKE(direct_writes_of_a_peer_are_no_change),
		MISTAKE(lkey_needs_its_memory),
		MISTAKE(lkey_does_not_cover_new_memory_at_its_address),
		MISTAKE(rkey_does_not_either),
		MISTAKE(rkey_on_the_direct_path_is_found_stale_in_time),
		MISTAKE(posted_receive_needs_its_memory),
		MISTAKE(send_buffer_stays_mapped_until_the_poll),
		TEST(overlapping_registrations_are_not_stale),
	};

	enable("RDMUX_CHECK");
	return run_tests_apart(tests, argv);
}
