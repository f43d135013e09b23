#include "runtime/engine.h"

#include <pthread.h>

#include "util/clock.h"

struct rdmux_identity rdmux_self;
struct rdmux_set_locks rdmux_set_locks;

static struct {
	_Alignas(2 * RDMUX_CACHE_LINE) struct rdmux_lock lock;
	atomic_uint waiters;
	/* Of the thread that holds it. */
	bool exclusive;
	int cancel_state;
} engine;

const struct rdmux_identity *rdmux_engine_identity(void)
{
	return &rdmux_self;
}

bool rdmux_engine_wanted(void)
{
	return rdmux_load(&engine.waiters);
}

void rdmux_engine_forget_waiters(void)
{
	atomic_store(&engine.waiters, 0);
}

bool rdmux_engine_trylock(void)
{
	return !rdmux_engine_wanted() && rdmux_trylock(&engine.lock);
}

static RDMUX_COLD bool wait_for_lock(uint64_t deadline)
{
	bool locked = false;

	atomic_fetch_add_explicit(&engine.waiters, 1, memory_order_relaxed);
	for (unsigned round = 0; !locked && (!deadline || rdmux_now() < deadline); round++) {
		rdmux_back_off(round);
		locked = !rdmux_lock_held(&engine.lock) && rdmux_trylock(&engine.lock);
	}
	atomic_fetch_sub_explicit(&engine.waiters, 1, memory_order_relaxed);
	return locked;
}

void rdmux_engine_lock_quickly(void)
{
	if (rdmux_unlikely(!rdmux_trylock(&engine.lock)))
		wait_for_lock(0);
}

/* A @deadline of 0 is none. */
static bool exclude_by(uint64_t deadline)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &engine.cancel_state);
	engine.exclusive = true;
	atomic_store(&rdmux_set_locks.excluder, (uintptr_t)pthread_self());
	for (unsigned set = 1; set < RDMUX_POLL_SETS; set++) {
		for (unsigned round = 0;
		     atomic_load(&rdmux_set_locks.of[set].lock.held) == rdmux_lock_era; round++) {
			if (deadline && rdmux_now() > deadline)
				return false;
			rdmux_back_off(round);
		}
	}
	return true;
}

void rdmux_engine_exclude(void)
{
	if (!engine.exclusive)
		exclude_by(0);
}

bool rdmux_engine_is_exclusive(void)
{
	return rdmux_load(&rdmux_set_locks.excluder) == (uintptr_t)pthread_self();
}

void rdmux_engine_lock(void)
{
	rdmux_engine_lock_quickly();
	rdmux_engine_exclude();
}

bool rdmux_engine_lock_by(uint64_t deadline)
{
	if (!rdmux_trylock(&engine.lock) && !wait_for_lock(deadline))
		return false;
	if (exclude_by(deadline))
		return true;
	rdmux_engine_unlock();
	return false;
}

static RDMUX_APART void unlock_exclusive(void)
{
	int state = engine.cancel_state;

	engine.exclusive = false;
	atomic_store_explicit(&rdmux_set_locks.excluder, 0, memory_order_release);
	rdmux_unlock(&engine.lock);
	pthread_setcancelstate(state, NULL);
}

void rdmux_engine_unlock(void)
{
	if (rdmux_unlikely(engine.exclusive))
		unlock_exclusive();
	else
		rdmux_unlock(&engine.lock);
}
