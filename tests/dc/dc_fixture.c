#include "dc/dc_fixture.h"

#include <endian.h>
#include <infiniband/mlx5dv.h>

#define ALL_OPERATIONS ((IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD << 1) - 1)

/* The test's process alone has this. What a node needs of it goes with the call. */
static enum interface chosen = EXP;

struct order {
	enum interface interface;
	struct qp initiator;
	struct target target;
	struct ibv_exp_dct_init_attr init;
	struct ibv_exp_dct_attr attr;
	struct work work;
};

void interface_from(void **state)
{
	chosen = *(const enum interface *)*state;
}

bool interface_is(enum interface interface)
{
	return chosen == interface;
}

static int destroy_qp(void *qp)
{
	return ibv_destroy_qp(qp);
}

static int destroy_dct(void *dct)
{
	return ibv_exp_destroy_dct(dct);
}

static struct ibv_qp *create_mlx5(struct ibv_qp_init_attr_ex init, struct mlx5dv_dc_init_attr dc)
{
	struct mlx5dv_qp_init_attr dv = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
					  .dc_init_attr = dc };

	init.qp_type = IBV_QPT_DRIVER;
	init.comp_mask |= IBV_QP_INIT_ATTR_PD;
	return keep(mlx5dv_create_qp(init.pd->context, &init, &dv), destroy_qp);
}

static void create_mlx5_target(const struct ibv_exp_dct_init_attr *init, struct qp *qp)
{
	qp->ibv = create_mlx5((struct ibv_qp_init_attr_ex){ .recv_cq = init->cq,
							    .srq = init->srq,
							    .pd = init->pd },
			      (struct mlx5dv_dc_init_attr){ .dc_type = MLX5DV_DCTYPE_DCT,
							    .dct_access_key = init->dc_key });
	qp->attr = (struct ibv_qp_attr){ .port_num = PORT,
					 .qp_access_flags = init->access_flags,
					 .path_mtu = init->mtu,
					 .min_rnr_timer = init->min_rnr_timer,
					 .ah_attr.port_num = PORT };
	assert_int_equal(qp_modify(qp, IBV_QPS_INIT, qp_mask(IBV_QPT_RC, IBV_QPS_INIT)), 0);
	assert_int_equal(qp->ibv->qp_num, 0);
	assert_int_equal(
		qp_modify(qp, IBV_QPS_RTR,
			  IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_MIN_RNR_TIMER),
		0);
	qp->number = qp->ibv->qp_num;
}

static void create_target_here(void *arguments)
{
	struct order *order = arguments;
	struct target *target = &order->target;
	struct node *node = target->qp.node;

	if (order->interface == MLX5DV) {
		target->qp.node = node_here();
		create_mlx5_target(&order->init, &target->qp);
		target->qp.node = node;
		return;
	}
	target->dct = keep(ibv_exp_create_dct(node_here()->context, &order->init), destroy_dct);
	target->qp.number = target->dct->dct_num;
}

struct ibv_exp_dct_init_attr target_defaults(struct node *node)
{
	return (struct ibv_exp_dct_init_attr){
		.pd = node->pd,
		.cq = cq_new(node, QP_DEPTH, NULL),
		.srq = srq_new(node, QP_DEPTH),
		.dc_key = random_below(UINT64_MAX),
		.port = PORT,
		.access_flags = ACCESS_REMOTE,
		.min_rnr_timer = 1,
		.mtu = IBV_MTU_2048,
	};
}

struct target target_with_rights(struct node *node, unsigned access)
{
	struct order order = { .interface = chosen, .init = target_defaults(node) };

	order.init.access_flags = access;
	order.target.key = order.init.dc_key;
	order.target.qp = (struct qp){ .node = node,
				       .send_cq = order.init.cq,
				       .recv_cq = order.init.cq,
				       .srq = order.init.srq };
	node_call(node, create_target_here, &order);
	return order.target;
}

struct target target_new(struct node *node)
{
	return target_with_rights(node, ACCESS_REMOTE);
}

void target_destroy(const struct target *target)
{
	node_release(target->qp.node, target->dct ? (void *)target->dct : target->qp.ibv);
}

static void arm_here(void *arguments)
{
	const struct order *order = arguments;

	assert_int_equal(ibv_exp_arm_dct(order->target.dct, &(struct ibv_exp_arm_attr){ 0 }), 0);
}

void target_arm(const struct target *target)
{
	struct order order = { .target = *target };

	node_call(target->qp.node, arm_here, &order);
}

static void query_here(void *arguments)
{
	struct order *order = arguments;

	assert_int_equal(ibv_exp_query_dct(order->target.dct, &order->attr), 0);
}

struct ibv_exp_dct_attr target_query(const struct target *target)
{
	struct order order = { .target = *target };

	node_call(target->qp.node, query_here, &order);
	return order.attr;
}

void target_expect_event(const struct target *target, enum ibv_event_type type)
{
	if (target->dct) {
		struct ibv_async_event event = node_await_event(target->qp.node);

		assert_int_equal(event.event_type, type);
		assert_ptr_equal(event.element.dct, target->dct);
	}
	assert_false(node_has_event(target->qp.node));
}

static void create_initiator_here(void *arguments)
{
	struct order *order = arguments;
	struct qp *qp = &order->initiator;
	struct ibv_qp_init_attr_ex init = qp_defaults(IBV_EXP_QPT_DC_INI);

	init.send_cq = init.recv_cq = qp->send_cq;
	init.pd = node_here()->pd;
	if (order->interface == EXP) {
		qp->ibv = keep(ibv_create_qp_ex(init.pd->context, &init), destroy_qp);
	} else {
		init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		init.send_ops_flags = ALL_OPERATIONS;
		qp->ibv = create_mlx5(init,
				      (struct mlx5dv_dc_init_attr){ .dc_type = MLX5DV_DCTYPE_DCI });
	}
	qp->number = qp->ibv->qp_num;
}

struct qp initiator_create(struct node *node)
{
	struct order order = { .interface = chosen };
	struct qp *qp = &order.initiator;

	qp->node = node;
	qp->send_cq = qp->recv_cq = cq_new(node, QP_DEPTH, NULL);
	qp->attr = (struct ibv_qp_attr){
		.port_num = PORT,
		/* Not the targets', which must not matter. */
		.path_mtu = IBV_MTU_1024,
		.ah_attr = { .port_num = PORT, .dlid = node->lid, .sl = 3 },
		.max_rd_atomic = QP_READS,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	qp->ah = ah_new(node, &qp->attr.ah_attr);
	node_call(node, create_initiator_here, &order);
	return *qp;
}

static void start_here(void *arguments)
{
	const struct order *order = arguments;
	const struct qp *qp = &order->initiator;
	bool exp = order->interface == EXP;
	const uint64_t masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (exp ? IBV_EXP_QP_DC_KEY : 0),
		[IBV_QPS_RTR] = IBV_QP_PATH_MTU | IBV_QP_AV,
		[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				IBV_QP_MAX_QP_RD_ATOMIC | (exp ? 0 : IBV_QP_SQ_PSN),
	};
	struct ibv_qp_attr attr = qp->attr;
	struct ibv_exp_qp_attr wide = { 0 };

	for (attr.qp_state = IBV_QPS_RESET; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++) {
		uint64_t mask = IBV_QP_STATE | masks[attr.qp_state];

		memcpy(&wide, &attr, offsetof(struct ibv_qp_attr, rate_limit));
		assert_int_equal(exp ? ibv_exp_modify_qp(qp->ibv, &wide, mask)
				     : ibv_modify_qp(qp->ibv, &attr, (int)mask),
				 0);
	}
}

void initiator_start(struct qp *initiator)
{
	struct order order = { .interface = chosen, .initiator = *initiator };

	node_call(initiator->node, start_here, &order);
}

struct qp initiator_new(struct node *node)
{
	struct qp initiator = initiator_create(node);

	initiator_start(&initiator);
	return initiator;
}

static void post_exp(const struct order *order, struct ibv_sge *sge, unsigned flags)
{
	const struct work *work = &order->work;
	struct ibv_exp_send_wr *refused;
	struct ibv_exp_send_wr wr = {
		.wr_id = work->id,
		.sg_list = sge,
		.num_sge = 1,
		.exp_opcode = (enum ibv_exp_wr_opcode)work->opcode,
		.exp_send_flags = flags,
		.ex.imm_data = htobe32(work->immediate),
		.wr.rdma = { (uintptr_t)work->remote.bytes, work->remote.rkey },
		.dc = { order->initiator.ah, order->target.key, order->target.qp.number },
	};

	if (work->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.compare_add = work->compare_add;
		wr.wr.atomic.swap = work->swap;
		wr.wr.atomic.rkey = work->remote.rkey;
	}
	assert_int_equal(ibv_exp_post_send(order->initiator.ibv, &wr, &refused), 0);
}

static void add_operation(struct ibv_qp_ex *qp, const struct work *work)
{
	uint64_t address = (uintptr_t)work->remote.bytes;
	uint32_t rkey = work->remote.rkey;

	switch (work->opcode) {
	case IBV_WR_SEND:
		return ibv_wr_send(qp);
	case IBV_WR_SEND_WITH_IMM:
		return ibv_wr_send_imm(qp, htobe32(work->immediate));
	case IBV_WR_RDMA_WRITE:
		return ibv_wr_rdma_write(qp, rkey, address);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return ibv_wr_rdma_write_imm(qp, rkey, address, htobe32(work->immediate));
	case IBV_WR_RDMA_READ:
		return ibv_wr_rdma_read(qp, rkey, address);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return ibv_wr_atomic_cmp_swp(qp, rkey, address, work->compare_add, work->swap);
	default:
		return ibv_wr_atomic_fetch_add(qp, rkey, address, work->compare_add);
	}
}

static void post_mlx5(const struct order *order, const struct ibv_sge *sge, unsigned flags)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(order->initiator.ibv);

	ibv_wr_start(qp);
	qp->wr_id = order->work.id;
	qp->wr_flags = flags;
	add_operation(qp, &order->work);
	mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), order->initiator.ah,
			      order->target.qp.number, order->target.key);
	ibv_wr_set_sge_list(qp, 1, sge);
	assert_int_equal(ibv_wr_complete(qp), 0);
}

static void post_here(void *arguments)
{
	const struct order *order = arguments;
	struct ibv_sge sge = buffer_sge(order->work.local[0]);
	unsigned flags = order->work.flags | (order->work.unsignalled ? 0 : IBV_SEND_SIGNALED);

	if (order->interface == EXP)
		post_exp(order, &sge, flags);
	else
		post_mlx5(order, &sge, flags);
}

void dc_post(const struct qp *initiator, const struct target *target, struct work work)
{
	struct order order = {
		.interface = chosen, .initiator = *initiator, .target = *target, .work = work
	};

	node_call(initiator->node, post_here, &order);
}

void dc_send(const struct qp *initiator, const struct target *target, uint64_t id,
	     struct buffer source)
{
	dc_post(initiator, target,
		(struct work){ .id = id, .opcode = IBV_WR_SEND, .local = { source } });
}

struct ibv_wc dc_expect_outcome(const struct qp *initiator, const struct target *target,
				struct work work, enum ibv_wc_status status)
{
	dc_post(initiator, target, work);
	return work_expect(initiator, initiator->send_cq, work.id, status);
}

struct buffer buffer_with_pattern(struct node *node, size_t length, uint64_t pattern)
{
	struct buffer buffer = buffer_new(node, length);

	buffer_fill(buffer, pattern);
	return buffer;
}

void dc_expect_reaching(const struct qp *initiator, const struct target *target)
{
	uint64_t id = 1 + random_below(1000);
	struct buffer source = buffer_with_pattern(initiator->node, 50, id);
	struct buffer sink = buffer_new(target->qp.node, source.length);

	post_receive(&target->qp, id, sink);
	dc_send(initiator, target, id, source);
	work_expect(initiator, initiator->send_cq, id, IBV_WC_SUCCESS);
	work_expect(&target->qp, target->qp.recv_cq, id, IBV_WC_SUCCESS);
	buffer_expect_pattern(sink, id);
	buffer_deregister(source);
	buffer_deregister(sink);
}
