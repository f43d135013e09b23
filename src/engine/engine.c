/* engine.c: the engine's lock and life: start, fork and exit. */
#include "engine/engine.h"

#include <errno.h>
#include <pthread.h>
#include <sys/random.h>

#include "engine/channel/endpoint.h"
#include "engine/dedicated/dedicated.h"
#include "engine/memory/region.h"
#include "engine/memory/share.h"
#include "engine/memory/table.h"
#include "engine/names/activity.h"
#include "engine/names/link.h"
#include "engine/names/slot.h"
#include "engine/observe/check.h"
#include "engine/observe/counters.h"
#include "engine/observe/hook.h"
#include "engine/observe/status.h"
#include "engine/progress/helper.h"
#include "engine/progress/task.h"
#include "engine/progress/timer.h"
#include "engine/progress/watch.h"
#include "util/clock.h"
#include "util/lock.h"
#include "util/log.h"
#include "util/settings.h"

/* How long exit waits for the lock, which a signal handler's thread may hold, and for sockets. */
#define EXIT_PATIENCE RDMUX_SECOND

static struct rdmux_lock lock;
/* Of the thread that holds the lock. */
static struct {
	bool deferred;
	int state;
} cancellation;
static atomic_uint waiters;
static atomic_bool started;
static struct rdmux_identity identity;

bool rdmux_engine_wanted(void)
{
	return atomic_load_explicit(&waiters, memory_order_relaxed);
}

bool rdmux_engine_trylock(void)
{
	return !rdmux_engine_wanted() && rdmux_trylock(&lock);
}

void rdmux_engine_lock_quickly(void)
{
	if (rdmux_likely(rdmux_trylock(&lock)))
		return;
	atomic_fetch_add_explicit(&waiters, 1, memory_order_relaxed);
	rdmux_lock(&lock);
	atomic_fetch_sub_explicit(&waiters, 1, memory_order_relaxed);
}

void rdmux_engine_defer_cancellation(void)
{
	if (!cancellation.deferred)
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation.state);
	cancellation.deferred = true;
}

void rdmux_engine_lock(void)
{
	rdmux_engine_lock_quickly();
	rdmux_engine_defer_cancellation();
}

static RDMUX_APART void unlock_and_allow_cancellation(void)
{
	int state = cancellation.state;

	cancellation.deferred = false;
	rdmux_unlock(&lock);
	pthread_setcancelstate(state, NULL);
}

void rdmux_engine_unlock(void)
{
	if (rdmux_unlikely(cancellation.deferred))
		unlock_and_allow_cancellation();
	else
		rdmux_unlock(&lock);
}

const struct rdmux_identity *rdmux_engine_identity(void)
{
	return &identity;
}

void rdmux_engine_normalise(struct rdmux_address *address)
{
	if (!IN6_ARE_ADDR_EQUAL(&address->host, &identity.address.host) &&
	    rdmux_host_is_local(&address->host))
		address->host = identity.address.host;
}

/* Drops whatever has been set up, without a word to peers. No helper thread may be running. */
static void dismantle(void)
{
	rdmux_watches_close();
	rdmux_links_forget();
	rdmux_hooks_forget();
	rdmux_slot_release();
	rdmux_table_destroy();
	identity.incarnation = 0;
}

static void before_fork(void)
{
	rdmux_engine_lock();
	rdmux_share_fork_prepare();
	rdmux_tasks_freeze();
}

static void after_fork_in_parent(void)
{
	rdmux_tasks_thaw(false);
	rdmux_share_fork_parent();
	rdmux_engine_unlock();
}

static void after_fork_in_child(void)
{
	rdmux_share_fork_child();
	rdmux_status_forget();
	rdmux_tasks_thaw(true);
	rdmux_helper_forget();
	if (atomic_exchange(&started, false)) {
		rdmux_endpoints_forget();
		rdmux_regions_forget_table();
		dismantle();
	}
	rdmux_timers_forget();
	rdmux_dedicated_forget_counts();
	atomic_store(&waiters, 0);
	rdmux_engine_unlock();
}

static void watch_for_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static int failed(const char *step, int err)
{
	if (err)
		rdmux_complain("cannot start: %s: %s%s", step, strerrordesc_np(-err),
			       err == -EFBIG ? " (ulimit -f must allow 32 MiB of shared memory)"
					     : "");
	return err;
}

static int assemble(void)
{
	if (getentropy(&identity.incarnation, sizeof(identity.incarnation)))
		return failed("getting random bytes", -errno);
	identity.incarnation |= 1;

	int err = rdmux_host_self(&identity.address.host);

	if (!err)
		err = failed("making an epoll set", rdmux_watches_open());
	if (!err)
		err = failed("making the table of keys", rdmux_table_create(&identity.incarnation));
	if (!err)
		err = failed("making the bell", rdmux_activity_start());
	if (!err)
		err = rdmux_slot_claim(&identity);
	if (!err)
		err = rdmux_hooks_start();
	if (!err)
		err = failed("making the status page", rdmux_status_start());
	if (!err)
		err = failed("making the helper thread", rdmux_helper_start());
	return err;
}

static RDMUX_COLD int start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int err = 0;

	if (!rdmux_settings())
		return -EINVAL;
	pthread_once(&once, watch_for_forks);
	rdmux_check_start();
	rdmux_engine_lock();
	if (!atomic_load(&started)) {
		err = assemble();
		if (err)
			dismantle();
		else
			rdmux_regions_fill_table();
		atomic_store(&started, !err);
	}
	rdmux_engine_unlock();
	return err;
}

int rdmux_engine_start(void)
{
	return rdmux_likely(atomic_load_explicit(&started, memory_order_acquire)) ? 0 : start();
}

/* An adapter has acknowledged what it delivered, however soon the program exits. */
static __attribute__((destructor)) void at_exit(void)
{
	if (!atomic_load(&started))
		return;

	uint64_t deadline = rdmux_now() + EXIT_PATIENCE;
	unsigned round = 0;

	atomic_fetch_add(&waiters, 1);

	bool locked;

	while (!(locked = rdmux_trylock(&lock)) && rdmux_now() < deadline)
		rdmux_back_off(round++);
	while (locked && !rdmux_links_flush() && rdmux_now() < deadline)
		rdmux_back_off(round++);
	if (rdmux_settings()->stats)
		rdmux_counters_report(rdmux_settings()->stats);
	atomic_fetch_sub(&waiters, 1);
	if (locked)
		rdmux_engine_unlock();
}
