/* async.c: hands a context's asynchronous events to the program. */

#include "verbs/base/device.h"
#include "verbs/base/result.h"
#include "verbs/cq/cq.h"
#include "verbs/dc/target.h"
#include "verbs/qp/qp.h"
#include "verbs/rq/srq.h"

RDMUX_API int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return rdmux_as_minus_one(rdmux_event_queue_take(&rdmux_context(context)->events, event));
}

static struct rdmux_event_tally *tally_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return &rdmux_cq(event->element.cq)->async_events;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return &rdmux_qp(event->element.qp)->events;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return &rdmux_srq(event->element.srq)->events;
	case IBV_EXP_EVENT_DCT_KEY_VIOLATION:
	case IBV_EXP_EVENT_DCT_ACCESS_ERR:
	case IBV_EXP_EVENT_DCT_REQ_ERR:
		return &rdmux_dct(event->element.dct)->events;
	default:
		return NULL;
	}
}

RDMUX_API void ibv_ack_async_event(struct ibv_async_event *event)
{
	const struct rdmux_event_tally *tally = tally_of(event);

	if (tally)
		rdmux_events_acknowledge(tally, 1);
}
