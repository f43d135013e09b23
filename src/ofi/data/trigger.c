/* trigger.c: transmissions that wait for a counter. */
#include <rdma/fi_trigger.h>

#include "ofi/data/transmit.h"

struct waiting_work {
	struct ofi_trigger trigger;
	struct ofi_endpoint *endpoint;
	struct rdmux_list node;
	struct ofi_work work;
	struct iovec iov[OFI_IOV_MAX];
	struct ofi_operands operands;
	uint8_t bytes[]; /* an injected payload, or an atomic's operands */
};

static void fire(struct ofi_trigger *trigger)
{
	struct waiting_work *waiting = rdmux_container_of(trigger, struct waiting_work, trigger);

	/* Earlier operations may have filled the operands' buffers while this one waited. */
	if (waiting->work.operands && !(waiting->work.report.flags & FI_INJECT))
		ofi_operands_gather(&waiting->operands, waiting->bytes);
	ofi_transmit_triggered(waiting->endpoint, &waiting->work);
	rdmux_list_remove(&waiting->node);
	free(waiting);
}

int ofi_trigger_add(struct ofi_endpoint *endpoint, const struct ofi_work *work)
{
	const struct fi_triggered_context *context = work->report.context;

	if (!context || context->event_type != FI_TRIGGER_THRESHOLD ||
	    !context->trigger.threshold.cntr)
		return rdmux_refusal(
			FI_EINVAL,
			"FI_TRIGGER needs a context with FI_TRIGGER_THRESHOLD and a counter");

	const struct fi_trigger_threshold *condition = &context->trigger.threshold;
	size_t length = ofi_work_fleeting(work, work->report.flags & FI_INJECT);
	struct waiting_work *waiting = malloc(sizeof(*waiting) + length);

	if (!waiting)
		return -FI_ENOMEM;
	waiting->work = *work;
	ofi_request_keep(&waiting->work.request, &work->request, waiting->iov, waiting->bytes,
			 length);
	if (work->operands) {
		waiting->operands = *work->operands;
		waiting->work.operands = &waiting->operands;
	}
	waiting->trigger = (struct ofi_trigger){ .threshold = condition->threshold, .fire = fire };
	waiting->endpoint = endpoint;
	rdmux_engine_guard();
	rdmux_list_append(&endpoint->triggered, &waiting->node);
	ofi_counter_add_trigger(ofi_counter_of(&condition->cntr->fid), &waiting->trigger);
	return 0;
}

void ofi_triggers_cancel(struct ofi_endpoint *endpoint)
{
	rdmux_list_for_each(node, &endpoint->triggered) {
		struct waiting_work *waiting = rdmux_container_of(node, struct waiting_work, node);

		rdmux_list_remove(&waiting->trigger.node);
		free(waiting);
	}
}
