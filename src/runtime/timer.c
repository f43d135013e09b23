#include "runtime/timer.h"

#include "core/helper.h"
#include "init/engine.h"
#include "util/clock.h"

/* Soonest first. */
static struct rdmux_list timers = RDMUX_LIST_INIT(timers);

static struct rdmux_timer *timer_of(struct rdmux_list *node)
{
	return rdmux_container_of(node, struct rdmux_timer, node);
}

void rdmux_timer_start(struct rdmux_timer *timer, uint64_t delay)
{
	uint64_t now = rdmux_now();

	rdmux_list_remove(&timer->node);
	if (delay >= RDMUX_FOREVER - now)
		return;
	timer->deadline = now + delay;

	/* From the end: timers that are started in numbers have much the same delay. */
	struct rdmux_list *before = timers.prev;

	while (before != &timers && timer_of(before)->deadline > timer->deadline)
		before = before->prev;
	rdmux_list_append(before->next, &timer->node);
	rdmux_helper_wake_by(timer->deadline);
}

void rdmux_timer_stop(struct rdmux_timer *timer)
{
	rdmux_list_remove(&timer->node);
}

uint64_t rdmux_timers_next(void)
{
	return rdmux_list_empty(&timers) ? RDMUX_FOREVER : timer_of(timers.next)->deadline;
}

RDMUX_APART bool rdmux_timers_run(void)
{
	bool fired = false;

	if (rdmux_list_empty(&timers))
		return false;
	for (uint64_t now = rdmux_now(); rdmux_timers_next() < now; fired = true) {
		struct rdmux_timer *timer = timer_of(timers.next);

		rdmux_list_remove(&timer->node);
		rdmux_engine_defer_cancellation();
		timer->fire(timer);
	}
	return fired;
}

void rdmux_timers_forget(void)
{
	rdmux_list_for_each(node, &timers)
		rdmux_list_remove(node);
}
