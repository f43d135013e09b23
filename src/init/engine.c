/* engine.c: the engine's lock and life: start, fork and exit. */
#include "init/engine.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>

#include "cm/bequest.h"
#include "core/activity.h"
#include "core/endpoint.h"
#include "core/helper.h"
#include "debug/check.h"
#include "debug/hook.h"
#include "mem/region.h"
#include "mem/share.h"
#include "mem/table.h"
#include "net/link.h"
#include "net/name.h"
#include "net/slot.h"
#include "runtime/counters.h"
#include "runtime/status.h"
#include "runtime/task.h"
#include "runtime/timer.h"
#include "runtime/watch.h"
#include "scif/stream/dedicated.h"
#include "scif/stream/linger.h"
#include "util/clock.h"
#include "util/descriptor.h"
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
static atomic_bool has_run; /* in this process, so that there are statistics */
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

/* Drops whatever has been set up, without a word to peers. */
static void dismantle(void)
{
	rdmux_watches_close();
	rdmux_links_forget();
	rdmux_hooks_forget();
	rdmux_slot_release();
	rdmux_table_destroy();
	rdmux_descriptors_watch(-1);
	identity.incarnation = 0;
}

/* The same for an engine that has run. The program's objects stay, and can be closed. */
static void forget(void)
{
	rdmux_status_forget();
	if (atomic_exchange(&started, false)) {
		rdmux_endpoints_forget();
		rdmux_regions_forget_table();
		rdmux_lingering_forget();
		dismantle();
		rdmux_lookups_forget();
	}
	rdmux_tasks_forget();
	rdmux_timers_forget();
}

static void lock_all(void)
{
	rdmux_share_lock();
	rdmux_engine_lock();
}

static void unlock_all(void)
{
	rdmux_engine_unlock();
	rdmux_share_unlock();
}

static bool descriptors_are_lost(void)
{
	return atomic_load(&started) && rdmux_descriptors_are_lost();
}

static RDMUX_COLD void stop_without_descriptors(void)
{
	lock_all();
	if (descriptors_are_lost()) {
		struct rdmux_counters counters = *rdmux_status_settled();

		if (rdmux_endpoints_are_open())
			rdmux_explain("the program has closed rdmux's descriptors, so its QPs and "
				      "endpoints no longer work; destroy those first");
		rdmux_links_add_counts(&counters);
		rdmux_share_forget();
		forget();
		*rdmux_status_settled() = counters;
	}
	unlock_all();
}

void rdmux_engine_check_descriptors(void)
{
	int saved_errno = errno;

	if (rdmux_unlikely(descriptors_are_lost()))
		stop_without_descriptors();
	errno = saved_errno;
}

static void before_fork(void)
{
	int saved_errno = errno;

	rdmux_engine_check_descriptors();
	lock_all();
	rdmux_bequest_before_fork();
	rdmux_dedicated_note_fork();
	rdmux_share_fork_prepare();
	rdmux_tasks_freeze();
	errno = saved_errno;
}

static void after_fork_in_parent(void)
{
	rdmux_tasks_thaw();
	rdmux_share_fork_parent();
	unlock_all();
}

static void after_fork_in_child(void)
{
	int saved_errno = errno;

	rdmux_locks_free_all();
	rdmux_share_fork_child();
	rdmux_helper_forget();
	forget();
	rdmux_dedicated_forget_counts();
	has_run = false;
	atomic_store(&waiters, 0);
	unlock_all();
	errno = saved_errno;
}

/*
 * Handlers that are installed later prepare before ours, so the program's may take locks that it
 * holds around RDMA calls. The allocator's must come after, because we call it under ours.
 */
static __attribute__((constructor)) void watch_for_forks(void)
{
	void *volatile block = malloc(1);

	free(block);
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
		err = failed("making the page file", rdmux_share_start());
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
	int err = 0;

	if (!rdmux_settings())
		return -EINVAL;
	rdmux_check_start();
	lock_all();
	if (!atomic_load(&started)) {
		err = assemble();
		if (err)
			dismantle();
		else
			rdmux_regions_fill_table();
		atomic_store(&started, !err);
		has_run = has_run || !err;
	}
	unlock_all();
	return err;
}

int rdmux_engine_start(void)
{
	rdmux_engine_check_descriptors();
	return rdmux_likely(atomic_load_explicit(&started, memory_order_acquire)) ? 0 : start();
}

/* An adapter has acknowledged what it delivered, however soon the program exits. */
static __attribute__((destructor)) void at_exit(void)
{
	if (!has_run)
		return;

	uint64_t deadline = rdmux_now() + EXIT_PATIENCE;
	unsigned round = 0;

	atomic_fetch_add(&waiters, 1);

	bool locked;

	while (!(locked = rdmux_trylock(&lock)) && rdmux_now() < deadline)
		rdmux_back_off(round++);
	if (locked && atomic_load(&started) && !descriptors_are_lost()) {
		rdmux_bequest_at_exit();
		while (!rdmux_links_flush() && rdmux_now() < deadline)
			rdmux_back_off(round++);
		rdmux_lingering_finish(deadline);
	}
	if (rdmux_settings()->stats)
		rdmux_counters_report(rdmux_settings()->stats);
	atomic_fetch_sub(&waiters, 1);
	if (locked)
		rdmux_engine_unlock();
}
