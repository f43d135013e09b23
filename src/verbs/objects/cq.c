/* cq.c: makes, resizes and destroys CQs. */
#include <stdlib.h>

#include "core/poll_set.h"
#include "debug/check/objects.h"
#include "init/start.h"
#include "verbs/base/device.h"
#include "verbs/base/pd.h"
#include "verbs/base/result.h"
#include "verbs/cq/cq.h"
#include "verbs/objects/objects.h"

#define KNOWN_FIELDS (IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)
#define TIMES (IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define KNOWN_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

struct ring {
	uint32_t mask;
	struct rdmux_completion *completions;
	uint64_t *times;
};

static uint32_t flags_of(const struct ibv_cq_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
}

static int check_size(uint32_t entries, const char *call)
{
	if (!entries || entries > RDMUX_MAX_CQE)
		return rdmux_refusal(EINVAL, "%s: cqe is %d, but must be from 1 to %u", call,
				     (int)entries, RDMUX_MAX_CQE);
	return 0;
}

static int check(const struct ibv_cq_init_attr_ex *attr)
{
	if ((attr->comp_mask & ~KNOWN_FIELDS) || (flags_of(attr) & ~KNOWN_FLAGS) ||
	    (attr->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | TIMES)))
		return rdmux_quiet_refusal(EOPNOTSUPP,
					   "ibv_create_cq_ex: the device lacks something in "
					   "comp_mask %#x, flags or wc_flags %#jx",
					   attr->comp_mask, (uintmax_t)attr->wc_flags);
	if (attr->comp_vector >= RDMUX_COMPLETION_VECTORS)
		return rdmux_refusal(EINVAL,
				     "ibv_create_cq: comp_vector is %d, but must be from 0 to %u",
				     (int)attr->comp_vector, RDMUX_COMPLETION_VECTORS - 1);
	return check_size(attr->cqe, "ibv_create_cq");
}

static int make_ring(struct ring *ring, struct ibv_pd *pd, uint32_t entries, bool timed)
{
	/* One less than a power of two, as adapters round it. */
	ring->mask = UINT32_MAX >> __builtin_clz(entries);
	ring->completions = rdmux_ring_allocate(pd, RDMUX_RING_COMPLETION, ring->mask + 1,
						sizeof(*ring->completions) +
							(timed ? sizeof(*ring->times) : 0));
	if (!ring->completions)
		return -ENOMEM;
	ring->times = timed ? (uint64_t *)&ring->completions[ring->mask + 1] : NULL;
	return 0;
}

static void install_ring(struct rdmux_cq *cq, const struct ring *ring)
{
	cq->mask = ring->mask;
	cq->ring = ring->completions;
	cq->times = ring->times;
	cq->ibv.cqe = (int)ring->mask;
	rdmux_queue_show(cq->shown, "CQ", &cq->ibv, RDMUX_STATUS_COMPLETIONS, cq->mask);
}

struct ibv_cq_ex *rdmux_cq_create_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	int err = check(attr);

	if (!err)
		err = rdmux_engine_start();
	if (err)
		return rdmux_as_null(err);

	struct rdmux_cq *cq = calloc(1, sizeof(*cq));
	struct ring ring;

	if (!cq)
		return NULL;
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD)
		cq->parent_domain = attr->parent_domain;
	err = make_ring(&ring, cq->parent_domain, attr->cqe, attr->wc_flags & TIMES);
	if (err) {
		free(cq);
		return rdmux_as_null(err);
	}
	cq->ibv = (struct ibv_cq){
		.context = context,
		.channel = attr->channel,
		.cq_context = attr->cq_context,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	cq->shown = rdmux_status_endpoint_open();
	install_ring(cq, &ring);
	cq->ignores_overrun = flags_of(attr) & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	cq->completion_events = RDMUX_EVENT_TALLY(&cq->ibv, comp_events_completed);
	cq->async_events = RDMUX_EVENT_TALLY(&cq->ibv, async_events_completed);
	rdmux_cq_iterator_init(&cq->ex);
	rdmux_check_cq(cq);
	rdmux_context_hold(context, &cq->ibv, "a CQ", "ibv_create_cq");
	if (attr->channel)
		rdmux_completion_channel(attr->channel)->users++;
	if (cq->parent_domain)
		rdmux_pd(cq->parent_domain)->users++;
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

/* Hold the CQ's lock. On success @ring is left with the old completions, to be freed. */
static int move_to_ring(struct rdmux_cq *cq, struct ring *ring, uint32_t entries)
{
	struct rdmux_completion *old = cq->ring;
	uint32_t waiting = cq->pushed - cq->polled;

	if (waiting > entries)
		return rdmux_refusal(EINVAL,
				     "ibv_resize_cq: cqe is %u, but %u completions are waiting; "
				     "poll them first",
				     entries, waiting);
	for (uint32_t i = cq->polled; i != cq->pushed; i++) {
		ring->completions[i & ring->mask] = old[i & cq->mask];
		if (ring->times)
			ring->times[i & ring->mask] = cq->times[i & cq->mask];
	}
	install_ring(cq, ring);
	ring->completions = old;
	return 0;
}

RDMUX_API int ibv_resize_cq(struct ibv_cq *ibv_cq, int cqe)
{
	struct rdmux_cq *cq = rdmux_cq(ibv_cq);
	struct ring ring;
	int err = check_size(cqe, "ibv_resize_cq");

	if (!err)
		err = make_ring(&ring, cq->parent_domain, cqe, cq->times);
	if (err)
		return rdmux_as_errno(err);
	/* An adapter would have completed them by now, and refuse a size that they overrun. */
	if (ring.mask < (uint32_t)ibv_cq->cqe)
		rdmux_qps_complete_datagrams(ibv_cq, NULL);
	rdmux_lock(&cq->lock);
	rdmux_cq_compact(cq);
	err = move_to_ring(cq, &ring, cqe);
	rdmux_unlock(&cq->lock);
	rdmux_ring_free(ring.completions);
	return rdmux_as_errno(err);
}

RDMUX_API int ibv_destroy_cq(struct ibv_cq *ibv_cq)
{
	struct rdmux_cq *cq = rdmux_cq(ibv_cq);
	int err = rdmux_check_unused(&cq->users, "ibv_destroy_cq",
				     "the work queues of QPs, or XRC SRQs");

	if (err)
		return rdmux_as_errno(err);
	rdmux_object_gone(ibv_cq);
	rdmux_check_cq_gone(cq);
	if (ibv_cq->channel) {
		struct rdmux_completion_channel *channel =
			rdmux_completion_channel(ibv_cq->channel);

		rdmux_event_queue_settle(&channel->events, &cq->completion_events, "ibv_destroy_cq",
					 "ibv_ack_cq_events");
		channel->users--;
	}
	rdmux_event_queue_settle(&rdmux_context(ibv_cq->context)->events, &cq->async_events,
				 "ibv_destroy_cq", "ibv_ack_async_event");
	rdmux_engine_lock();
	rdmux_poll_set_put(cq->own_set);
	rdmux_engine_unlock();
	rdmux_context_release(ibv_cq->context, ibv_cq);
	rdmux_status_endpoint_close(cq->shown);
	free(cq->notification);
	rdmux_ring_free(cq->ring);
	if (cq->parent_domain)
		rdmux_pd(cq->parent_domain)->users--;
	free(cq);
	return 0;
}
