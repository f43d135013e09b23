/* cq.c: the ring of completions: pushing, polling and arming. */
#include "verbs/cq.h"

#include <stdlib.h>

#include "core/progress.h"
#include "util/clock.h"
#include "verbs/completion_channel.h"
#include "verbs/device.h"
#include "verbs/result.h"

/* The indices change under the lock, and are atomic only for rdmux_cq_empty. */
static uint32_t load(const _Atomic uint32_t *index)
{
	return atomic_load_explicit(index, memory_order_relaxed);
}

static void store(_Atomic uint32_t *index, uint32_t value)
{
	atomic_store_explicit(index, value, memory_order_relaxed);
}

static void set_pushed(struct rdmux_cq *cq, uint32_t pushed)
{
	store(&cq->pushed, pushed);
	rdmux_status_set(&cq->shown->queues[RDMUX_STATUS_COMPLETIONS].entered, pushed);
}

static void set_polled(struct rdmux_cq *cq, uint32_t polled)
{
	store(&cq->polled, polled);
	rdmux_status_set(&cq->shown->queues[RDMUX_STATUS_COMPLETIONS].left, polled);
}

static bool has_overrun(const struct rdmux_cq *cq)
{
	return atomic_load_explicit(&cq->overrun, memory_order_relaxed);
}

/* Release, paired with the work queue's check for room: a slot has been read before its reuse. */
static void give_back(const struct rdmux_completion *completion)
{
	struct rdmux_returns *returns = completion->returns;
	uint32_t slots = completion->slots;

	if (returns->shared) {
		slots += atomic_fetch_add_explicit(&returns->slots, slots, memory_order_release);
	} else {
		slots += load(&returns->slots);
		store(&returns->reads, load(&returns->reads) + completion->reads);
		atomic_store_explicit(&returns->slots, slots, memory_order_release);
	}
	rdmux_status_set(&returns->shown->left, slots);
}

static RDMUX_COLD bool make_room(struct rdmux_cq *cq)
{
	if (cq->ignores_overrun) {
		give_back(&cq->ring[load(&cq->polled) & cq->mask]);
		set_polled(cq, load(&cq->polled) + 1);
		return true;
	}
	if (!atomic_exchange(&cq->overrun, true)) {
		rdmux_explain(
			"CQ %p has overrun: its %u entries were all waiting to be polled; poll "
			"sooner, or give it room for every request that can be outstanding",
			&cq->ibv, cq->mask);
		rdmux_context_raise(cq->ibv.context, &cq->async_events,
				    (struct ibv_async_event){ .element.cq = &cq->ibv,
							      .event_type = IBV_EVENT_CQ_ERR });
	}
	return false;
}

/* Disarms the CQ and returns its event, if it was armed for such a completion. */
static struct rdmux_event *take_notification(struct rdmux_cq *cq, bool urgent)
{
	struct rdmux_event *event = cq->notification;

	if (cq->arming == RDMUX_CQ_ARMED_FOR_SOLICITED && !urgent)
		return NULL;
	cq->arming = RDMUX_CQ_UNARMED;
	cq->notification = NULL;
	return event;
}

/* Field by field, so that a caller's completion never has to be put together in memory. */
static void place(struct rdmux_completion *to, const struct rdmux_completion *from)
{
	to->wc.wr_id = from->wc.wr_id;
	to->wc.status = from->wc.status;
	to->wc.opcode = from->wc.opcode;
	to->wc.vendor_err = from->wc.vendor_err;
	to->wc.byte_len = from->wc.byte_len;
	to->wc.imm_data = from->wc.imm_data;
	to->wc.qp_num = from->wc.qp_num;
	to->wc.src_qp = from->wc.src_qp;
	to->wc.wc_flags = from->wc.wc_flags;
	to->wc.pkey_index = from->wc.pkey_index;
	to->wc.slid = from->wc.slid;
	to->wc.sl = from->wc.sl;
	to->wc.dlid_path_bits = from->wc.dlid_path_bits;
	to->returns = from->returns;
	to->slots = from->slots;
	to->reads = from->reads;
}

bool rdmux_cq_push(struct rdmux_cq *cq, const struct rdmux_completion *completion, bool solicited)
{
	struct rdmux_event *event = NULL;

	rdmux_lock(&cq->lock);
	uint32_t pushed = load(&cq->pushed);

	if (rdmux_unlikely(pushed - load(&cq->polled) == cq->mask || has_overrun(cq)) &&
	    !make_room(cq)) {
		rdmux_unlock(&cq->lock);
		return false;
	}
	place(&cq->ring[pushed & cq->mask], completion);
	if (rdmux_unlikely(cq->times))
		cq->times[pushed & cq->mask] = rdmux_now();
	set_pushed(cq, pushed + 1);
	if (cq->arming != RDMUX_CQ_UNARMED)
		event = take_notification(cq, solicited || completion->wc.status != IBV_WC_SUCCESS);
	rdmux_unlock(&cq->lock);

	/* The thread that this wakes will want the lock. */
	if (event)
		rdmux_event_queue_push(&rdmux_completion_channel(cq->ibv.channel)->events, event);
	return true;
}

static void purge(struct rdmux_cq *cq, uint32_t qp_number, const struct rdmux_returns *returns)
{
	rdmux_lock(&cq->lock);
	uint32_t kept = load(&cq->polled);

	for (uint32_t i = kept; i != load(&cq->pushed); i++) {
		const struct rdmux_completion *completion = &cq->ring[i & cq->mask];

		if (returns ? completion->returns == returns : completion->wc.qp_num == qp_number) {
			give_back(completion);
			continue;
		}
		if (cq->times)
			cq->times[kept & cq->mask] = cq->times[i & cq->mask];
		cq->ring[kept++ & cq->mask] = *completion;
	}
	set_pushed(cq, kept);
	rdmux_unlock(&cq->lock);
}

void rdmux_cq_purge(struct rdmux_cq *cq, uint32_t qp_number)
{
	purge(cq, qp_number, NULL);
}

void rdmux_cq_purge_queue(struct rdmux_cq *cq, const struct rdmux_returns *returns)
{
	purge(cq, 0, returns);
}

bool rdmux_cq_ready(struct rdmux_cq *cq)
{
	if (!rdmux_cq_empty(cq) || has_overrun(cq))
		return true;
	if (atomic_load_explicit(&cq->draining, memory_order_relaxed))
		atomic_store_explicit(&cq->draining, false, memory_order_relaxed);
	rdmux_progress();
	return !rdmux_cq_empty(cq);
}

RDMUX_FLAT int rdmux_cq_poll(struct ibv_cq *ibv_cq, int count, struct ibv_wc *wc)
{
	struct rdmux_cq *cq = rdmux_cq(ibv_cq);

	if (!rdmux_cq_ready(cq))
		return 0;
	if (rdmux_unlikely(has_overrun(cq)))
		return -EOVERFLOW;

	rdmux_lock(&cq->lock);
	uint32_t polled = load(&cq->polled);
	int found = RDMUX_MIN(RDMUX_MAX(count, 0), (int)(load(&cq->pushed) - polled));

	for (int i = 0; i < found; i++) {
		const struct rdmux_completion *completion = &cq->ring[polled++ & cq->mask];

		wc[i] = completion->wc;
		give_back(completion);
	}
	if (rdmux_unlikely(cq->times) && found)
		cq->current_time = cq->times[(polled - 1) & cq->mask];
	atomic_store_explicit(&cq->draining, true, memory_order_relaxed);
	set_polled(cq, polled);
	rdmux_unlock(&cq->lock);
	return found;
}

int rdmux_cq_arm(struct ibv_cq *ibv_cq, int solicited_only)
{
	struct rdmux_cq *cq = rdmux_cq(ibv_cq);
	enum rdmux_cq_arming wanted =
		solicited_only ? RDMUX_CQ_ARMED_FOR_SOLICITED : RDMUX_CQ_ARMED_FOR_ANY;

	if (!ibv_cq->channel)
		return 0;

	/* The event is made now, while a failure can still be reported. */
	struct rdmux_event *event = malloc(sizeof(*event));

	if (!event)
		return ENOMEM;
	*event = (struct rdmux_event){ .tally = &cq->completion_events,
				       .content.element.cq = ibv_cq };

	rdmux_lock(&cq->lock);
	struct rdmux_event *replaced = cq->notification;

	cq->notification = event;
	cq->arming = RDMUX_MAX(cq->arming, wanted);
	rdmux_unlock(&cq->lock);
	free(replaced);
	rdmux_progress_hand_over();
	return 0;
}
