#include "verbs/status.h"

#include "net/address.h"
#include "runtime/engine.h"
#include "verbs/port.h"
#include "verbs/qp.h"
#include "verbs/srq.h"

static void describe_peer(const struct rdmux_qp *qp, struct rdmux_status_description *description)
{
	struct rdmux_route route = rdmux_route_resolve(&qp->attr.ah_attr);

	rdmux_status_text(description->peer, "%#x", qp->attr.dest_qp_num);
	if (!route.exists)
		return;
	description->peer_address.host = route.host;
	description->peer_address.slot = rdmux_qp_number_slot(qp->attr.dest_qp_num);
	rdmux_address_normalise(&description->peer_address);
}

void rdmux_qp_show(struct rdmux_qp *qp)
{
	struct rdmux_status_description description = {
		.interface = "verbs",
		.capacities[RDMUX_STATUS_SENDS] = qp->attr.cap.max_send_wr,
		.capacities[RDMUX_STATUS_RECEIVES] = qp->attr.cap.max_recv_wr,
	};

	if (!qp->shown) {
		qp->shown = rdmux_status_endpoint_open();
		qp->sends.returns.shown = &qp->shown->queues[RDMUX_STATUS_SENDS];
		qp->own_receives.returns.shown = &qp->shown->queues[RDMUX_STATUS_RECEIVES];
	}
	rdmux_status_text(description.type, "%s", qp->type->name);
	rdmux_status_text(description.name, "%#x", qp->ibv.qp_num);
	rdmux_status_text(description.state, "%s", rdmux_qp_state_name(rdmux_qp_state(qp)));
	if (!qp->type->addressed && qp->attr.dest_qp_num)
		describe_peer(qp, &description);
	rdmux_status_describe(qp->shown, &description);
}

/* It has no number, so it goes by the address that a debugger would show. */
static void describe_queue(struct rdmux_status_endpoint *record, const char *type,
			   uintptr_t address, enum rdmux_status_queue_kind kind, uint32_t capacity)
{
	struct rdmux_status_description description = { .interface = "verbs" };

	description.capacities[kind] = capacity;
	rdmux_status_text(description.type, "%s", type);
	rdmux_status_text(description.name, "%#jx", (uintmax_t)address);
	rdmux_status_describe(record, &description);
}

void rdmux_srq_show(struct rdmux_srq *srq)
{
	srq->shown = rdmux_status_endpoint_open();
	srq->queue.returns.shown = &srq->shown->queues[RDMUX_STATUS_RECEIVES];
	describe_queue(srq->shown, "SRQ", (uintptr_t)&srq->ibv, RDMUX_STATUS_RECEIVES,
		       srq->queue.depth);
}

void rdmux_cq_show(struct rdmux_cq *cq)
{
	if (!cq->shown)
		cq->shown = rdmux_status_endpoint_open();
	describe_queue(cq->shown, "CQ", (uintptr_t)&cq->ibv, RDMUX_STATUS_COMPLETIONS, cq->mask);
}
