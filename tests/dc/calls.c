/* The calls of the two interfaces: what they report, and what they refuse. */
#include <infiniband/mlx5dv.h>
#include <stdatomic.h>

#include "dc/dc_fixture.h"

static void device_reports_dc_and_only_the_fields_that_it_filled(void **state)
{
	struct ibv_exp_device_attr attr;
	struct ibv_device_attr standard;

	memset(&attr, 0xff, sizeof(attr));
	attr.comp_mask = IBV_EXP_DEVICE_ATTR_EXP_CAP_FLAGS | IBV_EXP_DEVICE_DC_RD_REQ | 1u << 30;
	assert_int_equal(ibv_exp_query_device(node_here()->context, &attr), 0);
	assert_int_equal(ibv_query_device(node_here()->context, &standard), 0);
	assert_int_equal(attr.comp_mask,
			 IBV_EXP_DEVICE_ATTR_EXP_CAP_FLAGS | IBV_EXP_DEVICE_DC_RD_REQ);
	assert_true(attr.exp_device_cap_flags & IBV_EXP_DEVICE_DC_TRANSPORT);
	assert_int_equal(attr.max_dc_req_rd_atom, standard.max_qp_init_rd_atom);
	assert_int_equal(attr.max_srq_sge, standard.max_srq_sge);
	assert_int_equal(attr.phys_port_cnt, 1);
}

static void target_is_active_at_once_and_holds_its_queues(void **state)
{
	struct target target = target_new(node_here());
	struct ibv_exp_dct_attr attr = target_query(&target);

	assert_int_equal(attr.state, IBV_EXP_DCT_STATE_ACTIVE);
	assert_int_equal(attr.dc_key, target.key);
	assert_int_equal(attr.access_flags, ACCESS_REMOTE);
	assert_int_equal(attr.key_violations, 0);
	assert_ptr_equal(attr.srq, target.qp.srq);
	assert_ptr_equal(target.dct->cq, target.qp.recv_cq);
	assert_int_equal(ibv_destroy_srq(attr.srq), EBUSY);
	assert_int_equal(ibv_destroy_cq(attr.cq), EBUSY);
	attr.comp_mask = IBV_EXP_DCT_ATTR_RESERVED;
	assert_int_equal(ibv_exp_query_dct(target.dct, &attr), EINVAL);
	assert_int_equal(ibv_exp_arm_dct(target.dct, &(struct ibv_exp_arm_attr){ 1 }), EINVAL);
}

static void target_with_a_bad_attribute_is_refused_by_its_name(void **state)
{
	static const char *const names[] = { "port",   "create_flags", "comp_mask",
					     "mtu",    "pkey_index",   "gid_index",
					     "an SRQ", "a CQ",         "a PD" };
	struct ibv_exp_dct_init_attr bad[RDMUX_COUNT(names)] = { target_defaults(node_here()) };

	for (size_t i = 1; i < RDMUX_COUNT(bad); i++)
		bad[i] = bad[0];
	bad[0].port = 2;
	bad[1].create_flags = IBV_EXP_DCT_OOO_RW_DATA_PLACEMENT;
	bad[2].comp_mask = IBV_EXP_DCT_INIT_ATTR_RESERVED;
	bad[3].mtu = 1024;
	bad[4].pkey_index = 1;
	bad[5].gid_index = 200;
	bad[6].srq = NULL;
	bad[7].cq = NULL;
	bad[8].pd = NULL;
	for (size_t i = 0; i < RDMUX_COUNT(bad); i++) {
		assert_null(ibv_exp_create_dct(node_here()->context, &bad[i]));
		assert_int_equal(errno, EINVAL);
		expect_explanation(names[i]);
	}
}

struct destruction {
	struct ibv_exp_dct *dct;
	atomic_bool done;
};

static void *destroy_in_thread(void *arguments)
{
	struct destruction *destruction = arguments;

	assert_int_equal(ibv_exp_destroy_dct(destruction->dct), 0);
	destruction->done = true;
	return NULL;
}

static void destroying_a_target_waits_for_its_events_and_drops_its_completions(void **state)
{
	struct node *node = node_here();
	struct ibv_exp_dct_init_attr init = target_defaults(node);
	struct destruction destruction = { .dct = ibv_exp_create_dct(node->context, &init) };
	struct target target = {
		.qp = { .node = node, .srq = init.srq, .number = destruction.dct->dct_num },
		.dct = destruction.dct,
		.key = init.dc_key,
	};
	struct qp initiator = initiator_new(node);
	struct buffer buffer = buffer_new(node, 8);
	struct work send = work_of(IBV_WR_SEND, buffer, buffer);
	struct ibv_async_event event;
	struct ibv_wc wc;
	pthread_t thread;

	post_receive(&target.qp, 0, buffer_new(node, 8));
	expect_dc_outcome(&initiator, &target, send, IBV_WC_SUCCESS);
	target_arm(&target);
	target.key++;
	expect_dc_outcome(&initiator, &target, send, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_get_async_event(node->context, &event), 0);

	assert_int_equal(pthread_create(&thread, NULL, destroy_in_thread, &destruction), 0);
	pause_microseconds(A_WHILE);
	assert_false(destruction.done);
	ibv_ack_async_event(&event);
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_false(cq_poll(node, init.cq, &wc));
}

static void post_nop(const struct qp *initiator, uint64_t id, uint64_t flags)
{
	struct ibv_exp_send_wr wr = { .wr_id = id,
				      .exp_opcode = IBV_EXP_WR_NOP,
				      .exp_send_flags = flags };
	struct ibv_exp_send_wr *refused;

	assert_int_equal(ibv_exp_post_send(initiator->ibv, &wr, &refused), 0);
}

static void nop_completes_in_its_turn_and_sends_nothing(void **state)
{
	struct target target = target_new(node_peer());
	struct qp initiator = initiator_new(node_here());

	post_nop(&initiator, 1, IBV_EXP_SEND_SIGNALED);
	expect_send(&initiator, 1, IBV_WC_SUCCESS);

	dc_send(&initiator, &target, 2, buffer_new(node_here(), 8));
	post_nop(&initiator, 3, 0);
	post_nop(&initiator, 4, IBV_EXP_SEND_SIGNALED);
	expect_no_completion(&initiator);
	post_receive(&target.qp, 5, buffer_new(node_peer(), 8));
	post_receive(&target.qp, 6, buffer_new(node_peer(), 8));
	expect_send(&initiator, 2, IBV_WC_SUCCESS);
	expect_send(&initiator, 4, IBV_WC_SUCCESS);
	expect_receive(&target.qp, 5, IBV_WC_SUCCESS);
	expect_no_completion(&target.qp);

	qp_move(&initiator, IBV_QPS_ERR);
	post_nop(&initiator, 7, 0);
	expect_send(&initiator, 7, IBV_WC_WR_FLUSH_ERR);
}

static void wide_poll_names_the_owner_and_keeps_to_the_callers_size(void **state)
{
	enum {
		COUNT = 40,
		SIZE = offsetof(struct ibv_exp_wc, tm_info)
	};
	struct target target = target_new(node_here());
	struct qp initiator = initiator_new(node_here());
	struct buffer source = buffer_new(node_here(), 8), sink = buffer_new(node_here(), 8);
	_Alignas(struct ibv_exp_wc) uint8_t array[(COUNT + 1) * SIZE];
	struct ibv_exp_wc wc;

	for (int i = 0; i < COUNT; i++) {
		post_receive(&target.qp, i, sink);
		dc_send(&initiator, &target, i, source);
		wait_until(ibv_exp_poll_cq(initiator.send_cq, 1, &wc, sizeof(wc)) == 1);
		assert_int_equal(wc.exp_wc_flags, IBV_EXP_WC_QP);
		assert_ptr_equal(wc.qp, initiator.ibv);
	}
	memset(array, 0xee, sizeof(array));
	assert_true(ibv_exp_poll_cq(target.qp.recv_cq, 1, (void *)array, 8) < 0);
	assert_int_equal(ibv_exp_poll_cq(target.qp.recv_cq, COUNT + 1, (void *)array, SIZE), COUNT);
	assert_int_equal(array[COUNT * SIZE], 0xee);
	for (int i = 0; i < COUNT; i++) {
		memcpy(&wc, array + i * SIZE, SIZE);
		assert_int_equal(wc.wr_id, i);
		assert_int_equal(wc.exp_opcode, IBV_EXP_WC_RECV);
		assert_int_equal(wc.byte_len, source.length);
		assert_int_equal(wc.exp_wc_flags & (IBV_EXP_WC_DCT | IBV_EXP_WC_QP),
				 IBV_EXP_WC_DCT);
		assert_ptr_equal(wc.dct, target.dct);
	}
}

static void bad_request_is_refused_after_those_before_it_are_posted(void **state)
{
	struct qp initiator = initiator_create(node_here());
	struct ibv_exp_send_wr first = { .exp_opcode = IBV_EXP_WR_NOP,
					 .exp_send_flags = IBV_EXP_SEND_SIGNALED };
	struct ibv_exp_send_wr *refused, bad[] = {
		{ .exp_opcode = IBV_EXP_WR_TSO, .dc.ah = initiator.ah },
		{ .exp_opcode = IBV_EXP_WR_SEND },
		{ .exp_opcode = IBV_EXP_WR_NOP, .exp_send_flags = IBV_EXP_SEND_WITH_CALC },
	};

	assert_int_equal(ibv_exp_post_send(initiator.ibv, &first, &refused), EINVAL);
	initiator_start(&initiator);
	for (size_t i = 0; i < RDMUX_COUNT(bad); i++) {
		first.next = &bad[i];
		assert_int_equal(ibv_exp_post_send(initiator.ibv, &first, &refused), EINVAL);
		assert_ptr_equal(refused, &bad[i]);
		expect_send(&initiator, 0, IBV_WC_SUCCESS);
	}
	first.next = NULL;
	for (int i = 0; i < QP_DEPTH; i++)
		post_nop(&initiator, 0, 0);
	assert_int_equal(ibv_exp_post_send(initiator.ibv, &first, &refused), ENOMEM);
}

static void initiator_wants_its_own_masks(void **state)
{
	struct qp initiator = initiator_create(node_here());
	struct ibv_exp_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT };
	uint64_t mask = IBV_EXP_QP_STATE | IBV_EXP_QP_PKEY_INDEX | IBV_EXP_QP_PORT;

	assert_int_equal(ibv_exp_modify_qp(initiator.ibv, &attr, mask), EINVAL);
	expect_explanation("needs IBV_EXP_QP_DC_KEY");
	mask |= IBV_EXP_QP_DC_KEY;
	assert_int_equal(ibv_exp_modify_qp(initiator.ibv, &attr, mask | IBV_EXP_QP_ACCESS_FLAGS),
			 EINVAL);
	assert_int_equal(ibv_exp_modify_qp(initiator.ibv, &attr, mask | IBV_EXP_QP_RATE_LIMIT),
			 EINVAL);
	expect_state(&initiator, IBV_QPS_RESET);
	assert_int_equal(ibv_exp_modify_qp(initiator.ibv, &attr, mask), 0);
}

static void experimental_post_works_on_rc(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer remote = buffer_new(pair.b.node, 100);
	const struct target ignored = { 0 };

	expect_dc_outcome(
		&pair.a, &ignored,
		work_of(IBV_WR_RDMA_WRITE, buffer_with_pattern(pair.a.node, 100, 1), remote),
		IBV_WC_SUCCESS);
	expect_pattern(remote, 1);
}

static void neither_end_does_the_others_job(void **state)
{
	interface_from(state);

	struct qp initiator = initiator_new(node_here());
	struct target target = target_new(node_here());
	struct buffer buffer = buffer_new(node_here(), 8);
	struct work work = work_of(IBV_WR_RDMA_WRITE, buffer, buffer);

	assert_int_equal(try_post_receive(&initiator, work), EINVAL);
	expect_explanation("only sends");
	assert_int_equal(try_post(&initiator, work), EINVAL);
	expect_explanation("no address handle");
	if (interface_is(MLX5DV)) {
		assert_int_equal(try_post(&target.qp, work), EINVAL);
		expect_explanation("only receives");
	}
}

static void mlx5dv_refuses_what_the_device_lacks(void **state)
{
	struct node *node = node_here();
	struct ibv_qp_init_attr_ex init = qp_defaults(IBV_QPT_DRIVER);
	struct {
		int error;
		struct mlx5dv_qp_init_attr dv;
	} cases[] = {
		{ EOPNOTSUPP, { 0 } },
		{ EINVAL, { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC } },
		{ EINVAL,
		  { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
		    .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT } },
		{ EOPNOTSUPP,
		  { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC | MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS,
		    .dc_init_attr = { .dc_type = MLX5DV_DCTYPE_DCI, .dci_streams = { 2, 2 } } } },
	};

	init.pd = node->pd;
	init.send_cq = init.recv_cq = cq_new(node, 1, NULL);
	for (size_t i = 0; i < RDMUX_COUNT(cases); i++) {
		assert_null(mlx5dv_create_qp(node->context, &init, &cases[i].dv));
		assert_int_equal(errno, cases[i].error);
	}
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(device_reports_dc_and_only_the_fields_that_it_filled),
		TEST(target_is_active_at_once_and_holds_its_queues),
		TEST(target_with_a_bad_attribute_is_refused_by_its_name),
		TEST(destroying_a_target_waits_for_its_events_and_drops_its_completions),
		TEST(nop_completes_in_its_turn_and_sends_nothing),
		TEST(wide_poll_names_the_owner_and_keeps_to_the_callers_size),
		TEST(bad_request_is_refused_after_those_before_it_are_posted),
		TEST(initiator_wants_its_own_masks),
		TEST(experimental_post_works_on_rc),
		TEST_BOTH(neither_end_does_the_others_job),
		TEST(mlx5dv_refuses_what_the_device_lacks),
	};

	return run_tests_apart(tests, argv);
}
