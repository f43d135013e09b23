/* progress.c: a poll by the program. */
#include "core/progress.h"

#include <errno.h>
#include <sys/resource.h>

#include "core/activity.h"
#include "core/helper.h"
#include "init/engine.h"
#include "runtime/task.h"
#include "runtime/timer.h"
#include "util/lock.h"

/* Reading the clock costs as much as the rest of an empty poll. */
#define POLLS_PER_CLOCK 64

#define FEWEST_POLLS_PER_YIELD 4
#define POLLS_WHEN_CROWDED 32
#define MOST_POLLS_PER_YIELD 4096

/* Shared by all threads without a lock: a lost update only moves a yield. */
static atomic_uint empty_polls, polls_per_yield = MOST_POLLS_PER_YIELD;

/* Has this thread lost its core since it last asked? How long a yield takes does not tell. */
static bool was_switched_out(void)
{
	static _Thread_local long switches;
	struct rusage usage;
	long before = switches;

	getrusage(RUSAGE_THREAD, &usage);
	switches = usage.ru_nivcsw;
	return switches != before;
}

static RDMUX_COLD void give_way(unsigned interval)
{
	/* Where the core seems free, earlier switches, such as for the helper's tick, do not count.
	 */
	if (interval > POLLS_WHEN_CROWDED)
		was_switched_out();
	sched_yield();
	if (was_switched_out())
		interval = RDMUX_MAX(interval / 8, FEWEST_POLLS_PER_YIELD);
	else
		interval = RDMUX_MIN(interval * 4, MOST_POLLS_PER_YIELD);
	atomic_store_explicit(&polls_per_yield, interval, memory_order_relaxed);
}

bool rdmux_cores_are_crowded(void)
{
	return atomic_load_explicit(&polls_per_yield, memory_order_relaxed) <= POLLS_WHEN_CROWDED;
}

static bool is_time_to_give_way(bool worked)
{
	unsigned empty = worked ? 0 : atomic_load_explicit(&empty_polls, memory_order_relaxed) + 1;

	atomic_store_explicit(&empty_polls, empty, memory_order_relaxed);
	return !worked && empty >= atomic_load_explicit(&polls_per_yield, memory_order_relaxed);
}

static bool poll_once(void)
{
	if (!rdmux_engine_trylock())
		return false;

	unsigned polls = rdmux_helper_before_poll();
	bool worked = rdmux_links_poll(false);

	if (polls % POLLS_PER_CLOCK == 0)
		worked |= rdmux_timers_run();
	worked |= rdmux_tasks_run();
	rdmux_helper_after_poll();
	rdmux_engine_unlock();
	return worked;
}

/* It looks again, because the program may well yield too if it gets nothing. */
static RDMUX_APART bool give_way_and_poll(void)
{
	atomic_store_explicit(&empty_polls, 0, memory_order_relaxed);
	give_way(atomic_load_explicit(&polls_per_yield, memory_order_relaxed));
	return poll_once();
}

RDMUX_FLAT bool rdmux_progress(void)
{
	int saved_errno = errno;
	bool worked = poll_once();

	if (rdmux_unlikely(is_time_to_give_way(worked)))
		worked = give_way_and_poll();
	errno = saved_errno;
	return worked;
}
