/* verbs.c: a session over an RC QP. */
#include <poll.h>
#include <stdlib.h>

#include "stress/rc.h"
#include "stress/session.h"

#define INLINE 64

struct connection {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *region, *local;
	uint32_t psn;
	unsigned completed; /* of the batch */
};

static void open_qp(struct session *session, struct card *card)
{
	struct connection *c = session->connection = calloc(1, sizeof(*c));
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1,
					 .cap = { BATCH, RECEIVES, 2, 1, INLINE } };

	REQUIRE(c && (c->context = rc_open_device()));
	REQUIRE(c->pd = ibv_alloc_pd(c->context));
	REQUIRE(c->channel = ibv_create_comp_channel(c->context));
	REQUIRE(c->cq = ibv_create_cq(c->context, BATCH + RECEIVES, NULL, c->channel, 0));
	init.send_cq = init.recv_cq = c->cq;
	REQUIRE(c->qp = ibv_create_qp(c->pd, &init));
	REQUIRE(c->region = ibv_reg_mr(c->pd, session->region, REGION_BYTES, RC_ACCESS));
	REQUIRE(c->local = ibv_reg_mr(c->pd, session->local, LOCAL_BYTES, IBV_ACCESS_LOCAL_WRITE));
	c->psn = draw(&session->random) % (1 << 24);
	*card = (struct card){ .address = (uintptr_t)session->region,
			       .key = c->region->rkey,
			       .qp_number = c->qp->qp_num,
			       .psn = c->psn,
			       .lid = rc_lid(c->context) };
}

static void connect_qp(struct session *session)
{
	const struct card *peer = &session->peer;

	REQUIRE(!rc_connect(session->connection->qp, session->connection->psn,
			    (struct rc_address){ peer->lid, peer->qp_number, peer->psn }));
}

static void post_request(struct session *session, struct operation *operation, struct ibv_sge whole)
{
	static const enum ibv_wr_opcode opcodes[] = { [SEND] = IBV_WR_SEND,
						      [WRITE] = IBV_WR_RDMA_WRITE,
						      [READ] = IBV_WR_RDMA_READ,
						      [ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
						      [SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP };
	uint64_t address = session->peer.address + operation->offset;
	struct ibv_sge list[2] = { whole, whole };
	struct ibv_send_wr *refused;
	struct ibv_send_wr wr = { .wr_id = (uintptr_t)operation,
				  .opcode = opcodes[operation->kind],
				  .send_flags = operation->fence ? IBV_SEND_FENCE : 0,
				  .sg_list = list,
				  .num_sge = 1,
				  .wr.rdma = { address, session->peer.key } };

	if (operation->kind >= ADD) {
		wr.wr.atomic.compare_add =
			operation->kind == ADD ? operation->operand : operation->compare;
		wr.wr.atomic.swap = operation->operand;
		wr.wr.atomic.rkey = session->peer.key;
	} else if (operation->flavour % 8 == 0 && whole.length > 1) {
		list[0].length = whole.length / 2;
		list[1].addr += list[0].length;
		list[1].length -= list[0].length;
		wr.num_sge = 2;
	}
	if (!operation->expected && whole.length <= INLINE && operation->flavour & 16)
		wr.send_flags |= IBV_SEND_INLINE;
	REQUIRE(!ibv_post_send(session->connection->qp, &wr, &refused));
}

static void post(struct session *session, struct operation *operation)
{
	struct connection *c = session->connection;
	struct ibv_sge sge = { (uintptr_t)operation->local, operation->length, c->local->lkey };
	struct ibv_recv_wr wr = { .wr_id = (uintptr_t)operation, .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *refused;

	if (operation == session->batch)
		c->completed = 0;
	if (operation->kind == RECEIVE)
		REQUIRE(!ibv_post_recv(c->qp, &wr, &refused));
	else
		post_request(session, operation, sge);
}

static int take(struct session *session)
{
	struct connection *c = session->connection;
	struct ibv_wc list[BATCH + RECEIVES];
	int count = ibv_poll_cq(c->cq, RDMUX_COUNT(list), list);

	REQUIRE(count >= 0);
	for (const struct ibv_wc *wc = list; wc < list + count; wc++) {
		struct operation *operation = (struct operation *)(uintptr_t)wc->wr_id;

		if (operation->kind == RECEIVE)
			REQUIRE(wc->status || wc->byte_len == operation->length);
		else
			REQUIRE(operation == &session->batch[c->completed++]);
		session_complete(session, operation,
				 wc->status ? ibv_wc_status_str(wc->status) : NULL);
	}
	return count;
}

static void poll_cq(struct session *session, bool block)
{
	struct connection *c = session->connection;
	struct pollfd event = { .fd = c->channel->fd, .events = POLLIN };
	struct ibv_cq *cq;
	void *context;

	if (take(session) || !block)
		return;
	REQUIRE(!ibv_req_notify_cq(c->cq, 0));
	if (take(session))
		return;
	REQUIRE(poll(&event, 1, PATIENCE_SECONDS * 1000) == 1);
	REQUIRE(!ibv_get_cq_event(c->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	take(session);
}

static void close_qp(struct session *session)
{
	struct connection *c = session->connection;
	bool region_first = draw(&session->random) % 2;

	REQUIRE(!region_first || !ibv_dereg_mr(c->region));
	REQUIRE(!ibv_destroy_qp(c->qp));
	REQUIRE(region_first || !ibv_dereg_mr(c->region));
	REQUIRE(!ibv_dereg_mr(c->local));
	REQUIRE(!ibv_destroy_cq(c->cq));
	REQUIRE(!ibv_destroy_comp_channel(c->channel));
	REQUIRE(!ibv_dealloc_pd(c->pd));
	REQUIRE(!ibv_close_device(c->context));
	free(c);
}

const struct driver verbs_driver = { "verbs", true, open_qp, connect_qp, post, poll_cq, close_qp };
