/* cq.c: the ring of completions: pushing, polling and arming. */
#include "verbs/cq/cq.h"

#include <stdlib.h>

#include "core/progress.h"
#include "util/clock.h"
#include "verbs/base/device.h"
#include "verbs/base/result.h"

_Thread_local __attribute__((tls_model("initial-exec"))) struct rdmux_cq_reader rdmux_cq_reader;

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

/* The completions before @polled have gone. */
static void set_polled(struct rdmux_cq *cq, uint32_t polled)
{
	for (; rdmux_unlikely(cq->purged) && !cq->ring[polled & cq->mask].returns; polled++)
		cq->purged--;
	if (rdmux_unlikely(cq->unchained))
		cq->unchained -= RDMUX_MIN(cq->unchained, polled - load(&cq->polled));
	atomic_store_explicit(&cq->polled, polled, memory_order_release);
	rdmux_status_set(&cq->shown->queues[RDMUX_STATUS_COMPLETIONS].left, polled + cq->purged);
}

static bool has_overrun(const struct rdmux_cq *cq)
{
	return atomic_load_explicit(&cq->overrun, memory_order_relaxed);
}

void rdmux_cq_compact(struct rdmux_cq *cq)
{
	uint32_t kept = load(&cq->polled);

	if (!cq->purged)
		return;
	for (uint32_t i = kept; i != load(&cq->pushed); i++) {
		if (!cq->ring[i & cq->mask].returns)
			continue;
		if (cq->times)
			cq->times[kept & cq->mask] = cq->times[i & cq->mask];
		cq->ring[kept++ & cq->mask] = cq->ring[i & cq->mask];
	}
	cq->purged = 0;
	set_pushed(cq, kept);
	set_polled(cq, load(&cq->polled));
	cq->unchained = kept - load(&cq->polled);
}

/* What this thread's poll has got counts too: an adapter would have had to hold it. */
static inline bool is_full(const struct rdmux_cq *cq)
{
	return load(&cq->pushed) - load(&cq->polled) +
			       (rdmux_cq_reader.cq == cq
					? rdmux_cq_reader.next - rdmux_cq_reader.first
					: 0) >=
		       cq->mask ||
	       has_overrun(cq);
}

static RDMUX_COLD bool make_room(struct rdmux_cq *cq)
{
	rdmux_cq_compact(cq);
	if (!is_full(cq))
		return true;
	if (cq->ignores_overrun) {
		const struct rdmux_completion *oldest = &cq->ring[load(&cq->polled) & cq->mask];

		rdmux_returns_add(oldest->returns, oldest->slots, oldest->reads);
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

/* The thread that an event wakes will want the lock. */
static RDMUX_APART void unlock_and_notify(struct rdmux_cq *cq, bool urgent)
{
	struct rdmux_event *event = NULL;

	if (urgent || cq->arming == RDMUX_CQ_ARMED_FOR_ANY) {
		event = cq->notification;
		cq->notification = NULL;
		cq->arming = RDMUX_CQ_UNARMED;
	}
	if (cq->times)
		cq->times[(load(&cq->pushed) - 1) & cq->mask] = rdmux_now();
	rdmux_unlock(&cq->lock);
	if (event)
		rdmux_event_queue_push(&rdmux_completion_channel(cq->ibv.channel)->events, event);
}

struct rdmux_completion *rdmux_cq_begin_push(struct rdmux_cq *cq)
{
	rdmux_lock(&cq->lock);
	if (rdmux_likely(!is_full(cq)) || make_room(cq))
		return &cq->ring[load(&cq->pushed) & cq->mask];
	rdmux_unlock(&cq->lock);
	return NULL;
}

void rdmux_cq_end_push(struct rdmux_cq *cq, struct rdmux_completion *completion, uint32_t *last,
		       bool urgent)
{
	uint32_t pushed = load(&cq->pushed);

	completion->previous = *last;
	*last = pushed;
	set_pushed(cq, pushed + 1);
	if (rdmux_likely(cq->arming == RDMUX_CQ_UNARMED && !cq->times))
		rdmux_unlock(&cq->lock);
	else
		unlock_and_notify(cq, urgent);
}

static void purge(struct rdmux_cq *cq, struct rdmux_completion *completion)
{
	rdmux_returns_add(completion->returns, completion->slots, completion->reads);
	completion->returns = NULL;
	cq->purged++;
}

/* Follows the chain from the newest, so that other QPs' completions add nothing to the cost. */
void rdmux_cq_purge(struct rdmux_cq *cq, uint32_t qp_number, uint32_t last)
{
	rdmux_lock(&cq->lock);

	uint32_t oldest = load(&cq->polled), end = load(&cq->pushed) - oldest;

	for (uint32_t at = last - oldest; at < end && at >= cq->unchained;) {
		struct rdmux_completion *completion = &cq->ring[(oldest + at) & cq->mask];

		if (completion->wc.qp_num != qp_number)
			break;
		if (completion->returns)
			purge(cq, completion);
		end = at;
		at = completion->previous - oldest;
	}
	for (uint32_t at = 0; at < cq->unchained; at++) {
		struct rdmux_completion *completion = &cq->ring[(oldest + at) & cq->mask];

		if (completion->returns && completion->wc.qp_num == qp_number)
			purge(cq, completion);
	}
	set_polled(cq, oldest);
	rdmux_unlock(&cq->lock);
}

void rdmux_cq_purge_queue(struct rdmux_cq *cq, const struct rdmux_returns *returns)
{
	rdmux_lock(&cq->lock);
	for (uint32_t i = load(&cq->polled); i != load(&cq->pushed); i++)
		if (cq->ring[i & cq->mask].returns == returns)
			purge(cq, &cq->ring[i & cq->mask]);
	set_polled(cq, load(&cq->polled));
	rdmux_unlock(&cq->lock);
}

/* Adds to the @found completions that @wc holds already. */
static RDMUX_APART RDMUX_FLAT int take(struct rdmux_cq *cq, int found, int count, struct ibv_wc *wc)
{
	rdmux_lock(&cq->lock);

	uint32_t polled = load(&cq->polled), pushed = load(&cq->pushed);

	for (; found < count && polled != pushed; polled++) {
		const struct rdmux_completion *completion = &cq->ring[polled & cq->mask];

		if (rdmux_unlikely(!completion->returns)) {
			cq->purged--;
			continue;
		}
		wc[found++] = completion->wc;
		rdmux_returns_add(completion->returns, completion->slots, completion->reads);
	}
	if (rdmux_unlikely(cq->times) && found)
		cq->current_time = cq->times[(polled - 1) & cq->mask];
	atomic_store_explicit(&cq->draining, true, memory_order_relaxed);
	set_polled(cq, polled);
	rdmux_unlock(&cq->lock);
	return found;
}

/* Returns how many completions that gave. */
static int progress_into(struct rdmux_cq *cq, int count, struct ibv_wc *wc)
{
	bool direct =
		cq->arming == RDMUX_CQ_UNARMED && !cq->times && !cq->ignores_overrun && count > 0;

	atomic_store_explicit(&cq->draining, false, memory_order_relaxed);
	rdmux_cq_reader.cq = cq;
	rdmux_cq_reader.first = rdmux_cq_reader.next = wc;
	rdmux_cq_reader.end = direct ? wc + RDMUX_MIN(count, cq->ibv.cqe) : wc;
	rdmux_progress(atomic_load_explicit(&cq->sets, memory_order_relaxed));
	rdmux_cq_reader.cq = NULL;
	return (int)(rdmux_cq_reader.next - wc);
}

RDMUX_FLAT int rdmux_cq_poll(struct ibv_cq *ibv_cq, int count, struct ibv_wc *wc)
{
	struct rdmux_cq *cq = rdmux_cq(ibv_cq);
	int found = rdmux_cq_empty(cq) && !has_overrun(cq) ? progress_into(cq, count, wc) : 0;

	if (rdmux_unlikely(has_overrun(cq)))
		return -EOVERFLOW;
	return found >= count || rdmux_cq_empty(cq) ? found : take(cq, found, count, wc);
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
	rdmux_progress_hand_over(cq->sets);
	return 0;
}
