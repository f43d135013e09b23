/* progress.c: a poll by the program. */
#include "engine/progress/progress.h"

#include "engine/engine.h"
#include "engine/names/activity.h"
#include "engine/progress/helper.h"
#include "engine/progress/task.h"
#include "engine/progress/timer.h"
#include "util/clock.h"
#include "util/lock.h"

/* Reading the clock costs as much as the rest of an empty poll. */
#define POLLS_PER_CLOCK 64

#define FEWEST_POLLS_PER_YIELD 2
#define MOST_POLLS_PER_YIELD 2048
/* A yield that took this long let somebody else run. */
#define CROWDED (3 * RDMUX_MICROSECOND)

/* Shared by all threads without a lock: a lost update only moves a yield. */
static atomic_uint empty_polls, polls_per_yield = MOST_POLLS_PER_YIELD;

static RDMUX_COLD void give_way(unsigned interval)
{
	uint64_t before = rdmux_now();

	sched_yield();
	if (rdmux_now() - before > CROWDED)
		interval = RDMUX_MAX(interval / 8, FEWEST_POLLS_PER_YIELD);
	else
		interval = RDMUX_MIN(interval * 2, MOST_POLLS_PER_YIELD);
	atomic_store_explicit(&polls_per_yield, interval, memory_order_relaxed);
}

static bool count_poll(bool worked)
{
	unsigned empty = worked ? 0 : atomic_load_explicit(&empty_polls, memory_order_relaxed) + 1;
	unsigned interval = atomic_load_explicit(&polls_per_yield, memory_order_relaxed);

	if (rdmux_unlikely(empty >= interval)) {
		give_way(interval);
		empty = 0;
	}
	atomic_store_explicit(&empty_polls, empty, memory_order_relaxed);
	return worked;
}

RDMUX_FLAT bool rdmux_progress(void)
{
	if (!rdmux_engine_trylock())
		return count_poll(false);

	unsigned polls = rdmux_helper_before_poll();
	bool worked = rdmux_links_poll(false);

	if (polls % POLLS_PER_CLOCK == 0)
		worked |= rdmux_timers_run();
	worked |= rdmux_tasks_run();
	rdmux_helper_after_poll();
	rdmux_engine_unlock();
	return count_poll(worked);
}
