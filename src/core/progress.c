/* progress.c: a poll by the program. */
#include "core/progress.h"

#include <errno.h>
#include <sched.h>
#include <sys/resource.h>

#include "core/link.h"
#include "core/poll_set.h"
#include "core/progress_thread.h"
#include "runtime/engine.h"
#include "runtime/task.h"
#include "runtime/timer.h"
#include "runtime/watch.h"

/* Reading the clock costs as much as the rest of an empty poll. */
#define POLLS_PER_CLOCK 64
/* Programs wait on one CQ for another's work. Of so many empty polls, one serves another set. */
#define POLLS_PER_DETOUR 4
/* And one of this many takes on the sets that nobody else has polled since the last. */
#define POLLS_PER_ADOPTION 512
#define FEWEST_POLLS_PER_YIELD 4
#define POLLS_WHEN_CROWDED 32
#define MOST_POLLS_PER_YIELD 4096

/* Shared by all threads without a lock: a lost update only moves a yield. */
static atomic_uint polls_per_yield = MOST_POLLS_PER_YIELD;

/* Its address stands for the thread. */
static RDMUX_PER_THREAD struct {
	unsigned polls;
	unsigned empty_polls, polls_in_vain; /* in a row since the last yield, and in all */
	uint32_t sets;                       /* that it has polled */
	uint32_t detours;                    /* those of them whose turn is yet to come */
	unsigned polls_seen[RDMUX_POLL_SETS];
} self;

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
	/* Where the core seems free, earlier switches, as for our own tick, do not count. */
	if (interval > POLLS_WHEN_CROWDED)
		was_switched_out();
	sched_yield();
	if (was_switched_out())
		interval = RDMUX_MAX(interval / 8, FEWEST_POLLS_PER_YIELD);
	else
		interval = RDMUX_MIN(interval * 4, MOST_POLLS_PER_YIELD);
	rdmux_store(&polls_per_yield, interval);
}

bool rdmux_core_is_free(void)
{
	was_switched_out();
	for (unsigned offers = 0; offers < FEWEST_POLLS_PER_YIELD; offers++)
		sched_yield();
	return !was_switched_out();
}

bool rdmux_cores_are_crowded(void)
{
	return rdmux_load(&polls_per_yield) <= POLLS_WHEN_CROWDED;
}

static bool is_ours(unsigned index)
{
	return rdmux_load(&rdmux_poll_sets[index].poller) == (uintptr_t)&self;
}

static RDMUX_COLD void adopt(unsigned index)
{
	rdmux_store(&rdmux_poll_sets[index].poller, (uintptr_t)&self);
	self.sets |= 1u << index;
}

/* For @sets that have escalated, or that the progress thread is on duty for. */
static RDMUX_APART bool poll_exclusively(uint32_t sets)
{
	rdmux_engine_exclude();

	bool worked = rdmux_poll_sets_serve(sets);

	rdmux_progress_thread_note_poll(sets);
	return worked;
}

static RDMUX_FLAT RDMUX_APART bool poll_engine(uint32_t escalated, bool timers)
{
	rdmux_add(&rdmux_poll_sets[0].polls, 1);
	if (!rdmux_engine_trylock())
		return false;

	bool worked = rdmux_links_poll(false);
	unsigned served = rdmux_poll_set_serve(0, false);

	if (rdmux_unlikely(timers))
		worked |= rdmux_timers_run();
	worked |= rdmux_tasks_run();
	if (served & RDMUX_SERVED_ESCALATE || rdmux_on_duty(RDMUX_ENGINE_SET))
		escalated |= RDMUX_ENGINE_SET;
	if (rdmux_unlikely(escalated))
		worked |= poll_exclusively(escalated);
	rdmux_engine_unlock();
	return worked || served;
}

static unsigned poll_set(unsigned index)
{
	rdmux_add(&rdmux_poll_sets[index].polls, 1);
	if (rdmux_unlikely(!is_ours(index)))
		adopt(index);
	if (rdmux_unlikely(rdmux_on_duty(1u << index)))
		return RDMUX_SERVED_ESCALATE;
	if (!rdmux_set_trylock(index))
		return 0;

	unsigned served = rdmux_poll_set_serve(index, false);

	rdmux_set_unlock(index);
	return served;
}

/* It reads only lines that are seldom written. */
static bool engine_has_work(void)
{
	return rdmux_on_duty(RDMUX_ENGINE_SET) || rdmux_links_have_work() ||
	       rdmux_poll_set_has_work(0) || rdmux_tasks_waiting();
}

static bool poll_once(uint32_t sets)
{
	bool timers = ++self.polls % POLLS_PER_CLOCK == 0 && rdmux_timers_are_due();
	uint32_t escalated = 0;
	bool worked = false;

	rdmux_for_each_set(index, sets) {
		unsigned served = poll_set(index);

		worked |= served & RDMUX_SERVED_SOME;
		if (rdmux_unlikely(served & RDMUX_SERVED_ESCALATE))
			escalated |= 1u << index;
	}
	if (!sets || escalated || timers || engine_has_work())
		worked |= poll_engine(escalated, timers);
	return worked;
}

static void adopt_neglected(void)
{
	rdmux_for_each_set(index, rdmux_sets_in_use & ~RDMUX_ENGINE_SET) {
		unsigned polls = rdmux_load(&rdmux_poll_sets[index].polls);

		if (polls == self.polls_seen[index])
			adopt(index);
		self.polls_seen[index] = polls;
	}
}

/* The next of this thread's sets that is not among @sets, or none. */
static uint32_t next_detour(uint32_t sets)
{
	if (!(self.detours &= self.sets & ~sets))
		self.detours = self.sets & ~sets;
	if (!self.detours)
		return 0;

	unsigned index = __builtin_ctz(self.detours);

	self.detours &= ~(1u << index);
	if (!is_ours(index))
		self.sets &= ~(1u << index);
	return self.sets & 1u << index;
}

/* After a yield it looks again, because the program may well yield too if it gets nothing. */
static RDMUX_APART bool look_around(uint32_t sets)
{
	unsigned interval = rdmux_load(&polls_per_yield);

	if ((self.polls_in_vain += POLLS_PER_DETOUR) % POLLS_PER_ADOPTION == 0)
		adopt_neglected();

	uint32_t detour = next_detour(sets);

	if (detour && poll_once(detour))
		return true;
	if (self.empty_polls < interval)
		return false;
	self.empty_polls = 0;
	give_way(interval);
	return poll_once(sets);
}

RDMUX_FLAT bool rdmux_progress(uint32_t sets)
{
	if (rdmux_unlikely(!atomic_load_explicit(&rdmux_own_doorbells, memory_order_acquire)))
		return false;

	rdmux_keep_errno();
	bool worked = poll_once(sets);

	if (!worked && ++self.empty_polls % POLLS_PER_DETOUR == 0)
		worked = look_around(sets);
	if (worked)
		self.empty_polls = 0;
	return worked;
}

void rdmux_progress_hand_over(uint32_t sets)
{
	rdmux_for_each_set(index, self.sets)
		sets |= (uint32_t)is_ours(index) << index;
	rdmux_engine_guard();
	if (rdmux_engine_identity()->generation)
		rdmux_progress_thread_take_over(sets | RDMUX_ENGINE_SET);
	else
		rdmux_upcalls.waiting_in_vain();
}
