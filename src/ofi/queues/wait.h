/*
 * wait.h: how a program waits for a queue, a counter or a wait set.
 *
 * Blocking calls sleep on a futex. The descriptor of FI_WAIT_FD is made when it is first asked
 * for, and written once after each fi_trywait, so a program that polls causes no system call.
 *
 * Threading: safe from any thread. To lose no wake-up, an owner changes its state under the
 *            waitable's lock, or with a sequentially consistent store, and then notifies.
 */
#ifndef RDMUX_OFI_QUEUES_WAIT_H
#define RDMUX_OFI_QUEUES_WAIT_H

#include <rdma/fi_eq.h>

#include "ofi/base/provider.h"

struct ofi_wait_set;

/* Part of every object that can be waited for. */
struct ofi_waitable {
	struct rdmux_lock lock; /* also its owner's; a wait set's is taken before its members' */
	/* Under that lock: is there something for the program? Takes no engine lock. */
	bool (*ready)(struct ofi_waitable *waitable);
	atomic_uint users;
	enum fi_wait_obj kind;
	atomic_uint interest; /* twice the number of sleepers, plus 1 if the descriptor is armed */
	atomic_uint changes;  /* the futex */
	atomic_int fd;
	struct ofi_wait_set *set;
	struct rdmux_list member;
};

/* The waitable part of a CQ, EQ, counter or wait set, or NULL. */
struct ofi_waitable *ofi_waitable_of(struct fid *fid);

int ofi_waitable_init(struct ofi_waitable *waitable, bool (*ready)(struct ofi_waitable *waitable),
		      enum fi_wait_obj kind, struct fid_wait *set);
void ofi_waitable_destroy(struct ofi_waitable *waitable);

bool ofi_waitable_ready(struct ofi_waitable *waitable);

/* fi_control for all of them. */
int ofi_waitable_control(struct fid *fid, int command, void *argument);

RDMUX_APART void ofi_waitable_wake(struct ofi_waitable *waitable);

static inline void ofi_waitable_notify(struct ofi_waitable *waitable)
{
	if (rdmux_unlikely(atomic_load(&waitable->interest) || waitable->set))
		ofi_waitable_wake(waitable);
}

/*
 * One blocking call: `while (!done() && ofi_wait_more(&wait));`, between begin and end. It polls
 * for a moment, and then leaves progress to the progress thread and sleeps.
 */
struct ofi_wait {
	struct ofi_waitable *waitable;
	uint64_t spin_until, deadline;
	unsigned changes;
	bool registered, interrupted;
};

/* @timeout is in milliseconds, and negative for none. */
struct ofi_wait ofi_wait_begin(struct ofi_waitable *waitable, int timeout);
/* False once the time is up, or a signal handler has run. */
bool ofi_wait_more(struct ofi_wait *wait);
void ofi_wait_end(struct ofi_wait *wait);

int ofi_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		      struct fid_wait **set_out);
/* A poll set tells which of its queues and counters are ready. */
int ofi_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		      struct fid_poll **set_out);
int ofi_trywait(struct fid_fabric *fabric, struct fid **fids, int count);

#endif
