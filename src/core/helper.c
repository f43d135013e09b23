#include "core/helper.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cm/bequest.h"
#include "core/activity.h"
#include "core/progress.h"
#include "init/engine.h"
#include "mem/table.h"
#include "runtime/task.h"
#include "runtime/threads.h"
#include "runtime/timer.h"
#include "runtime/watch.h"
#include "util/clock.h"
#include "util/lock.h"

#define FIRST_TICK RDMUX_MILLISECOND
#define LONGEST_TICK (4 * RDMUX_MILLISECOND)
/* A program that has not polled for a tick is taken to be back after this many. */
#define POLLS_TO_RETURN 4
/* A program polls a few times between arming a queue and sleeping on it. */
#define POLLS_TO_RELIEVE 256
/* After a tick that found no poll: the program may only have been waiting for a core. */
#define ABSENT_TICK (8 * RDMUX_MILLISECOND)
/* Among more processes than cores, every tick delays all of them. */
#define CROWDED_TICK (32 * RDMUX_MILLISECOND)
/* How long after a frame the helper of an idle program looks for the next before it sleeps. */
#define LINGER (50 * RDMUX_MICROSECOND)
#define TIME_TO_ANSWER (200 * RDMUX_MICROSECOND)
/* No event says that the program's threads have ended, or that it has closed our descriptors. */
#define LONGEST_SLEEP RDMUX_SECOND

static struct {
	pthread_t thread;
	bool exists;
	sem_t running;
	sigset_t programs_mask; /* of the thread that started it */
	atomic_bool on_duty;
	uint64_t wakes_at; /* 0 unless it sleeps */
	unsigned polls;
	unsigned polls_of_relief, polls_at_tick, polls_at_round;
	uint64_t tick, next_tick, next_look;
} helper;

bool rdmux_helper_on_duty(void)
{
	return atomic_load_explicit(&helper.on_duty, memory_order_relaxed);
}

void rdmux_helper_alert(void)
{
	/* Sequentially consistent, like go_on_duty: one of us sees what the other stored. */
	if (atomic_load(&helper.on_duty) && !pthread_equal(pthread_self(), helper.thread))
		rdmux_watches_interrupt();
}

static void wake(void)
{
	if (helper.wakes_at)
		rdmux_watches_interrupt();
	helper.wakes_at = 0;
}

void rdmux_helper_wake_by(uint64_t deadline)
{
	if (rdmux_helper_on_duty() && deadline < helper.wakes_at)
		wake();
}

/* Until the program has polled @polls times. */
static void go_on_duty(unsigned polls)
{
	helper.polls_of_relief = helper.polls + polls;
	if (!atomic_exchange(&helper.on_duty, true))
		rdmux_links_set_asleep(true);
}

/* False if there is more to do before anybody may sleep. */
static bool settle(void)
{
	return rdmux_links_park_all() && !rdmux_tasks_waiting();
}

void rdmux_progress_hand_over(void)
{
	rdmux_engine_lock();
	if (rdmux_engine_identity()->incarnation) {
		go_on_duty(POLLS_TO_RELIEVE);
		if (!settle())
			wake();
		rdmux_helper_wake_by(rdmux_timers_next());
	} else {
		rdmux_bequest_in_vain();
	}
	rdmux_engine_unlock();
}

static RDMUX_COLD void relieve(void)
{
	atomic_store(&helper.on_duty, false);
	rdmux_links_set_asleep(false);

	uint64_t now = rdmux_now();

	/* If the last tick was only just now, it came too soon, and the ticks stay long. */
	if (now > helper.next_tick + ABSENT_TICK)
		helper.tick = FIRST_TICK;
	helper.next_tick = now + helper.tick;
	helper.polls_at_tick = helper.polls;
	wake();
}

unsigned rdmux_helper_before_poll(void)
{
	helper.polls++;
	if (rdmux_unlikely(rdmux_helper_on_duty()) && helper.polls == helper.polls_of_relief)
		relieve();
	return helper.polls;
}

void rdmux_helper_after_poll(void)
{
	if (rdmux_unlikely(rdmux_helper_on_duty()) && !settle())
		wake();
}

static uint64_t longest_tick(bool absent)
{
	if (absent)
		return ABSENT_TICK;
	return rdmux_cores_are_crowded() ? CROWDED_TICK : LONGEST_TICK;
}

static void tick(void)
{
	uint64_t now = rdmux_now();

	if (now < helper.next_tick)
		return;

	bool absent = helper.polls == helper.polls_at_tick;

	if (absent)
		go_on_duty(POLLS_TO_RETURN);
	helper.polls_at_tick = helper.polls;
	helper.tick = RDMUX_MIN(2 * RDMUX_MAX(helper.tick, FIRST_TICK), longest_tick(absent));
	helper.next_tick = now + helper.tick;
}

static bool work(void)
{
	bool worked = rdmux_links_poll(true);

	worked |= rdmux_timers_run();
	worked |= rdmux_tasks_run();
	return worked;
}

/*
 * Spares a busy peer the system call for each frame. Ends as soon as the program polls, and after
 * a tick at the latest, because the descriptors need a look too.
 */
static void linger(void)
{
	uint64_t start = rdmux_now(), last_work = start;
	unsigned polls = helper.polls;

	for (uint64_t now = start; now - last_work < LINGER && now - start < FIRST_TICK;
	     now = rdmux_now()) {
		rdmux_engine_unlock();
		if (now - last_work > LINGER / 10 || rdmux_engine_wanted())
			sched_yield();
		rdmux_engine_lock();
		if (helper.polls != polls)
			break;
		if (work())
			last_work = rdmux_now();
	}
}

/*
 * A program that polls now and then may answer what we have just landed, and its frame would carry
 * the acknowledgement. Then its peer is still polling when the answer comes, and needs no helper.
 */
static uint64_t assist(void)
{
	uint64_t now = rdmux_now();
	bool due = now >= helper.next_look;

	rdmux_links_poll(due);
	rdmux_timers_run();
	rdmux_tasks_run();
	helper.next_look =
		due ? helper.next_tick : RDMUX_MIN(helper.next_tick, now + TIME_TO_ANSWER);
	return helper.next_look;
}

/* Returns when to wake for the next round. */
static uint64_t round_of_work(void)
{
	bool program_idle = helper.polls == helper.polls_at_round;

	helper.polls_at_round = helper.polls;
	if (!rdmux_helper_on_duty())
		tick();
	if (!rdmux_helper_on_duty())
		return assist();
	if (rdmux_links_poll(true) && program_idle)
		linger();
	rdmux_timers_run();
	rdmux_tasks_run();
	if (!rdmux_helper_on_duty())
		return helper.next_tick;
	return settle() ? rdmux_timers_next() : 0;
}

/* A short time slice lets the helper preempt a thread that spins. Older kernels ignore it. */
static void ask_for_short_slice(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attributes = { 0 };

	if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) ||
	    attributes.policy != SCHED_OTHER)
		return;
	attributes.runtime = 100 * RDMUX_MICROSECOND;
	syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/* False if the engine has stopped, and nobody has started it again. */
static bool outlasts_closing(void)
{
	rdmux_engine_unlock();
	rdmux_engine_check_descriptors();
	rdmux_engine_lock();
	return rdmux_engine_identity()->incarnation;
}

static bool program_has_ended(void)
{
	rdmux_engine_unlock();

	bool ended = !rdmux_threads_exceed(0);

	rdmux_engine_lock();
	return ended;
}

/* Returns whether it is because the program has no thread left. */
static bool serve(void)
{
	uint64_t served = rdmux_engine_identity()->incarnation;
	uint64_t next_count = rdmux_now() + LONGEST_SLEEP;

	for (;;) {
		if (served != rdmux_engine_identity()->incarnation) {
			served = rdmux_engine_identity()->incarnation;
			rdmux_table_tie_to_this_thread();
			rdmux_links_set_asleep(rdmux_helper_on_duty());
		}

		uint64_t next_round = round_of_work();

		helper.wakes_at = RDMUX_MIN(next_round, next_count);

		bool ours = rdmux_watches_wait(helper.wakes_at);

		helper.wakes_at = 0;
		if (rdmux_now() >= next_count) {
			if (program_has_ended())
				return true;
			next_count = rdmux_now() + LONGEST_SLEEP;
			ours = false;
		}
		if (!ours && !outlasts_closing())
			return false;
	}
}

static void serve_exit_handlers(void)
{
	rdmux_engine_check_descriptors();
	rdmux_engine_lock();
	if (rdmux_engine_identity()->incarnation)
		rdmux_helper_start();
	rdmux_engine_unlock();
}

/* The C library ends the process, with status 0, when its last thread returns. */
static void *run(void *unused)
{
	pthread_setname_np(pthread_self(), "rdmux");
	ask_for_short_slice();
	rdmux_table_tie_to_this_thread();
	sem_post(&helper.running);
	rdmux_engine_lock();

	bool last = rdmux_engine_identity()->incarnation && serve();
	sigset_t mask = helper.programs_mask;

	rdmux_helper_forget();
	rdmux_engine_unlock();
	if (last) {
		atexit(serve_exit_handlers);
		pthread_sigmask(SIG_SETMASK, &mask, NULL);
	}
	return unused;
}

int rdmux_helper_start(void)
{
	pthread_attr_t attributes;
	sigset_t all;

	if (helper.exists)
		return 0;
	sem_init(&helper.running, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, NULL, &helper.programs_mask);
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);

	int err = pthread_attr_setsigmask_np(&attributes, &all);

	if (!err)
		err = pthread_create(&helper.thread, &attributes, run, NULL);
	pthread_attr_destroy(&attributes);
	if (err)
		return -err;
	while (sem_wait(&helper.running))
		;
	helper.exists = true;
	rdmux_threads_note_helper(true);
	return 0;
}

void rdmux_helper_forget(void)
{
	atomic_store(&helper.on_duty, false);
	helper.exists = false;
	helper.wakes_at = 0;
	helper.next_tick = 0;
	rdmux_threads_note_helper(false);
}
