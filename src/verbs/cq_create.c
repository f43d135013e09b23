/* cq_create.c: makes and destroys CQs. */
#include <stdlib.h>

#include "verbs/completion_channel.h"
#include "verbs/cq.h"
#include "verbs/cq_iterator.h"
#include "verbs/device.h"
#include "verbs/result.h"

#define KNOWN_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

static uint32_t flags_of(const struct ibv_cq_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
}

static int check(const struct ibv_cq_init_attr_ex *attr)
{
	if ((attr->comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) || (flags_of(attr) & ~KNOWN_FLAGS) ||
	    (attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS))
		return -EOPNOTSUPP;
	if (!attr->cqe || attr->cqe > RDMUX_MAX_CQE)
		return rdmux_refusal(EINVAL, "ibv_create_cq: cqe is %d, but must be from 1 to %u",
				     (int)attr->cqe, RDMUX_MAX_CQE);
	if (attr->comp_vector >= RDMUX_COMPLETION_VECTORS)
		return rdmux_refusal(EINVAL,
				     "ibv_create_cq: comp_vector is %d, but must be from 0 to %u",
				     (int)attr->comp_vector, RDMUX_COMPLETION_VECTORS - 1);
	return 0;
}

struct ibv_cq_ex *rdmux_cq_create_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	int err = check(attr);

	if (err)
		return rdmux_as_null(err);

	struct rdmux_cq *cq = calloc(1, sizeof(*cq));

	if (!cq)
		return NULL;
	/* One less than a power of two, as adapters round it. */
	cq->mask = UINT32_MAX >> __builtin_clz(attr->cqe);
	cq->ring = reallocarray(NULL, cq->mask + 1, sizeof(*cq->ring));
	if (!cq->ring) {
		free(cq);
		return NULL;
	}
	cq->ibv = (struct ibv_cq){
		.context = context,
		.channel = attr->channel,
		.cq_context = attr->cq_context,
		.cqe = (int)cq->mask,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	cq->ignores_overrun = flags_of(attr) & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	cq->completion_events = RDMUX_EVENT_TALLY(&cq->ibv, comp_events_completed);
	cq->async_events = RDMUX_EVENT_TALLY(&cq->ibv, async_events_completed);
	rdmux_cq_iterator_init(&cq->ex);
	if (attr->channel)
		rdmux_completion_channel(attr->channel)->users++;
	rdmux_context_hold(context);
	return &cq->ex;
}

RDMUX_API struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				       struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = cqe,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = comp_vector,
	};

	return ibv_cq_ex_to_cq(rdmux_cq_create_ex(context, &attr));
}

RDMUX_API int ibv_destroy_cq(struct ibv_cq *ibv_cq)
{
	struct rdmux_cq *cq = rdmux_cq(ibv_cq);
	int err = rdmux_check_unused(&cq->users, "ibv_destroy_cq", "the work queues of QPs");

	if (err)
		return rdmux_as_errno(err);
	if (ibv_cq->channel) {
		struct rdmux_completion_channel *channel =
			rdmux_completion_channel(ibv_cq->channel);

		rdmux_event_queue_settle(&channel->events, &cq->completion_events);
		channel->users--;
	}
	rdmux_event_queue_settle(&rdmux_context(ibv_cq->context)->events, &cq->async_events);
	rdmux_context_release(ibv_cq->context);
	free(cq->notification);
	free(cq->ring);
	free(cq);
	return 0;
}
