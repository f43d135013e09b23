#include "verbs/xrc/sender.h"

#include "verbs/port.h"
#include "verbs/xrc/protocol.h"

bool rdmux_xrc_is_relayed(const struct rdmux_qp *qp, const struct rdmux_work *work)
{
	return qp->type->service == RDMUX_SERVICE_XRC &&
	       rdmux_qp_number_slot(work->remote_qp) != rdmux_qp_number_slot(qp->attr.dest_qp_num);
}

void rdmux_xrc_start(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	uint32_t srq_number = work->remote_qp & RDMUX_QP_NUMBER_MASK;

	qp->token = rdmux_xrc_token(qp->token, srq_number);
	if (!rdmux_xrc_is_relayed(qp, work)) {
		rdmux_work_start(qp, work);
		return;
	}

	struct rdmux_send_entry *entry = rdmux_work_prepare(qp, work);

	if (!entry)
		return;
	entry->request.token = srq_number;
	entry->request.data |= (uint64_t)qp->attr.dest_qp_num << RDMUX_XRC_TARGET_SHIFT;
	qp->xrc.probe = (struct rdmux_request){
		.operation = RDMUX_SEND,
		.token = qp->token,
		.data = entry->request.operation,
	};
	rdmux_channel_post(&qp->channel, &qp->xrc.probe);
}

static void relay(struct rdmux_qp *qp, struct rdmux_send_entry *entry)
{
	const struct rdmux_route route = rdmux_route_resolve(&qp->attr.ah_attr);
	struct rdmux_channel *door =
		rdmux_destination_channel(qp, &route, (uint32_t)entry->request.token);

	if (door)
		rdmux_channel_post(door, &entry->request);
	else
		rdmux_send_finish(qp, entry, IBV_WC_GENERAL_ERR);
}

static void complete(struct rdmux_channel *channel, struct rdmux_request *request,
		     const struct rdmux_verdict *failure)
{
	struct rdmux_qp *qp = rdmux_qp_of_channel(channel);
	struct rdmux_send_entry *oldest = rdmux_send_queue_oldest(&qp->sends);

	if (request != &qp->xrc.probe)
		rdmux_send_channel_ops.complete(channel, request, failure);
	else if (failure)
		rdmux_send_channel_ops.complete(channel, &oldest->request, failure);
	else
		relay(qp, oldest);
}

static bool verify(struct rdmux_channel *channel, struct rdmux_request *request)
{
	return request == &rdmux_qp_of_channel(channel)->xrc.probe ||
	       rdmux_send_channel_ops.verify(channel, request);
}

const struct rdmux_channel_ops rdmux_xrc_sender_ops = { .complete = complete, .verify = verify };
