/*
 * lock.h: the lock of the fast paths. Zero is unlocked.
 *
 * Taking it costs one atomic exchange and releasing it one plain store, where a mutex costs two
 * atomics; the second would stall until the packet just written had reached the peer's cache.
 * The price is that waiters are not woken: they spin, then yield, then sleep in short steps.
 * None of those is a cancellation point.
 *
 * In the child of a fork every lock is free, since no thread that held one exists there. What such
 * a thread was changing may be half done, so a fork handler must take the lock of anything that the
 * child's own objects depend on.
 */
#ifndef RDMUX_UTIL_LOCK_H
#define RDMUX_UTIL_LOCK_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "util/compiler.h"

struct rdmux_lock {
	_Atomic uint8_t held; /* in this era */
};

/* Never 0. It changes in the child of a fork. */
extern RDMUX_API uint8_t rdmux_lock_era;

static inline void rdmux_locks_free_all(void)
{
	rdmux_lock_era = rdmux_lock_era % UINT8_MAX + 1;
}

/* Waits a little, and longer as @round, the number of earlier waits, grows. */
static inline void rdmux_back_off(unsigned round)
{
	if (round < 100)
		rdmux_cpu_relax();
	else if (round < 200)
		sched_yield();
	else
		syscall(SYS_nanosleep, &(struct timespec){ .tv_nsec = 100000 }, NULL);
}

static inline bool rdmux_lock_held(const struct rdmux_lock *lock)
{
	return rdmux_load(&lock->held) == rdmux_lock_era;
}

static inline bool rdmux_trylock(struct rdmux_lock *lock)
{
	uint8_t era = rdmux_lock_era;

	return atomic_exchange_explicit(&lock->held, era, memory_order_seq_cst) != era;
}

static RDMUX_COLD __attribute__((unused)) void rdmux_lock_wait(struct rdmux_lock *lock)
{
	unsigned round = 0;

	do
		while (rdmux_lock_held(lock))
			rdmux_back_off(round++);
	while (!rdmux_trylock(lock));
}

static inline void rdmux_lock(struct rdmux_lock *lock)
{
	if (rdmux_unlikely(!rdmux_trylock(lock)))
		rdmux_lock_wait(lock);
}

/* For code that may run in a signal handler, above the holder. Gives up after some 100 ms. */
static inline bool rdmux_lock_unless_stuck(struct rdmux_lock *lock)
{
	for (unsigned round = 0; round < 1000; round++) {
		if (rdmux_trylock(lock))
			return true;
		rdmux_back_off(round);
	}
	return false;
}

static inline void rdmux_unlock(struct rdmux_lock *lock)
{
	atomic_store_explicit(&lock->held, 0, memory_order_release);
}

static inline void rdmux_guard_end(struct rdmux_lock *const *lock)
{
	rdmux_unlock(*lock);
}

/* Holds @lock to the end of the block, as Linux's guard() does. */
#define rdmux_guard(lock)                                                                          \
	struct rdmux_lock *const RDMUX_ON_EXIT(rdmux_guard_end) = (rdmux_lock(lock), (lock))

#endif
