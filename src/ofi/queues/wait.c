#include "ofi/queues/wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/eventfd.h>

#include "core/progress.h"
#include "ofi/queues/counter.h"
#include "ofi/queues/cq.h"
#include "ofi/queues/eq.h"
#include "util/clock.h"
#include "util/descriptor.h"

#define ARMED 1u
#define SLEEPER 2u
/* About what it costs to sleep and be woken through the progress thread. */
#define SPIN_TIME (50 * RDMUX_MICROSECOND)

struct ofi_wait_set {
	struct fid_wait fid;
	struct ofi_waitable waitable;
	struct ofi_fabric *fabric;
	struct rdmux_list members;
};

static struct ofi_wait_set *set_of(struct fid *fid)
{
	return rdmux_container_of(fid, struct ofi_wait_set, fid.fid);
}

struct ofi_waitable *ofi_waitable_of(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return &ofi_cq_of(fid)->waitable;
	case FI_CLASS_CNTR:
		return &ofi_counter_of(fid)->waitable;
	case FI_CLASS_EQ:
		return &ofi_eq_of(fid)->waitable;
	case FI_CLASS_WAIT:
		return &set_of(fid)->waitable;
	default:
		return NULL;
	}
}

int ofi_waitable_init(struct ofi_waitable *waitable, bool (*ready)(struct ofi_waitable *waitable),
		      enum fi_wait_obj kind, struct fid_wait *set)
{
	if (kind == FI_WAIT_MUTEX_COND || kind > FI_WAIT_YIELD)
		return rdmux_quiet_refusal(FI_ENOSYS,
					   "the provider has no wait object of kind %d; use "
					   "FI_WAIT_FD or FI_WAIT_UNSPEC",
					   kind);
	if (kind == FI_WAIT_SET && !set)
		return rdmux_refusal(FI_EINVAL, "FI_WAIT_SET needs a wait_set in the attributes");
	waitable->ready = ready;
	waitable->kind = kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind;
	waitable->fd = -1;
	if (kind == FI_WAIT_SET) {
		waitable->set = set_of(&set->fid);
		waitable->set->waitable.users++;
		rdmux_guard(&waitable->set->waitable.lock);
		rdmux_list_append(&waitable->set->members, &waitable->member);
	}
	return 0;
}

void ofi_waitable_destroy(struct ofi_waitable *waitable)
{
	if (waitable->set) {
		rdmux_lock(&waitable->set->waitable.lock);
		rdmux_list_remove(&waitable->member);
		rdmux_unlock(&waitable->set->waitable.lock);
		waitable->set->waitable.users--;
	}
	if (waitable->fd >= 0)
		close(waitable->fd);
}

bool ofi_waitable_ready(struct ofi_waitable *waitable)
{
	rdmux_guard(&waitable->lock);
	return waitable->ready(waitable);
}

static void wake_one(struct ofi_waitable *waitable)
{
	unsigned interest = waitable->interest;

	if (interest & ARMED && atomic_fetch_and(&waitable->interest, ~ARMED) & ARMED)
		rdmux_descriptor_signal(waitable->fd);
	if (interest >= SLEEPER) {
		waitable->changes++;
		syscall(SYS_futex, &waitable->changes, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
	}
}

void ofi_waitable_wake(struct ofi_waitable *waitable)
{
	wake_one(waitable);
	if (waitable->set)
		wake_one(&waitable->set->waitable);
}

static int make_descriptor(struct ofi_waitable *waitable)
{
	int none = -1, fd = rdmux_descriptor_give(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));

	if (fd < 0)
		return fd;
	rdmux_descriptor_mark(fd, true);
	if (!atomic_compare_exchange_strong(&waitable->fd, &none, fd))
		close(fd);
	waitable->interest |= ARMED;
	if (ofi_waitable_ready(waitable))
		wake_one(waitable);
	return 0;
}

int ofi_waitable_control(struct fid *fid, int command, void *argument)
{
	struct ofi_waitable *waitable = ofi_waitable_of(fid);

	if (waitable->set)
		waitable = &waitable->set->waitable;
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)argument = waitable->kind;
		return 0;
	}
	if (command != FI_GETWAIT)
		return -FI_ENOSYS;
	if (waitable->kind != FI_WAIT_FD)
		return rdmux_quiet_refusal(
			FI_ENODATA,
			"FI_GETWAIT: the object has no descriptor; open it with FI_WAIT_FD");

	int err = waitable->fd < 0 ? make_descriptor(waitable) : 0;

	if (!err)
		*(int *)argument = waitable->fd;
	return err;
}

int ofi_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	rdmux_progress(0);
	for (int i = 0; i < count; i++) {
		struct ofi_waitable *waitable = ofi_waitable_of(fids[i]);
		eventfd_t stale;

		if (!waitable)
			return -FI_EINVAL;
		if (waitable->set)
			waitable = &waitable->set->waitable;
		if (waitable->fd >= 0) {
			eventfd_read(waitable->fd, &stale);
			waitable->interest |= ARMED;
		}
		if (ofi_waitable_ready(waitable))
			return -FI_EAGAIN;
	}
	rdmux_progress_hand_over(0);
	return 0;
}

struct ofi_wait ofi_wait_begin(struct ofi_waitable *waitable, int timeout)
{
	uint64_t now = rdmux_now();

	return (struct ofi_wait){
		.waitable = waitable,
		.spin_until = now + SPIN_TIME,
		.deadline = timeout < 0 ? UINT64_MAX : now + (uint64_t)timeout * RDMUX_MILLISECOND,
	};
}

static void sleep_until_changed(struct ofi_wait *wait)
{
	struct timespec deadline = { (time_t)(wait->deadline / RDMUX_SECOND),
				     (long)(wait->deadline % RDMUX_SECOND) };

	rdmux_progress_hand_over(0);
	if (syscall(SYS_futex, &wait->waitable->changes, FUTEX_WAIT_BITSET_PRIVATE, wait->changes,
		    wait->deadline == UINT64_MAX ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY))
		wait->interrupted = errno == EINTR;
}

bool ofi_wait_more(struct ofi_wait *wait)
{
	uint64_t now = rdmux_now();

	if (now >= wait->deadline || wait->interrupted)
		return false;
	if (now < wait->spin_until) {
		if (rdmux_progress(0))
			wait->spin_until = now + SPIN_TIME;
		return true;
	}
	/* The caller looks once more between our showing interest and the first sleep. */
	if (wait->registered)
		sleep_until_changed(wait);
	else
		wait->waitable->interest += SLEEPER;
	wait->registered = true;
	wait->changes = wait->waitable->changes;
	return true;
}

void ofi_wait_end(struct ofi_wait *wait)
{
	if (wait->registered)
		wait->waitable->interest -= SLEEPER;
}

static bool set_ready(struct ofi_waitable *waitable)
{
	struct ofi_wait_set *set = rdmux_container_of(waitable, struct ofi_wait_set, waitable);
	bool ready = false;

	rdmux_list_for_each(node, &set->members)
		ready |= ofi_waitable_ready(rdmux_container_of(node, struct ofi_waitable, member));
	return ready;
}

static int set_wait(struct fid_wait *fid, int timeout)
{
	struct ofi_waitable *waitable = &set_of(&fid->fid)->waitable;
	struct ofi_wait wait = ofi_wait_begin(waitable, timeout);
	bool ready;

	do
		ready = ofi_waitable_ready(waitable);
	while (!ready && ofi_wait_more(&wait));
	ofi_wait_end(&wait);
	return ready ? 0 : wait.interrupted ? -FI_EINTR : -FI_ETIMEDOUT;
}

static int set_close(struct fid *fid)
{
	struct ofi_wait_set *set = set_of(fid);

	if (set->waitable.users)
		return rdmux_refusal(FI_EBUSY, "fi_close: the wait set is still in use by queues "
					       "or counters; close them first");
	ofi_waitable_destroy(&set->waitable);
	set->fabric->users--;
	free(set);
	return 0;
}

static struct fi_ops set_fid_ops = OFI_FID_OPS(set_close, ofi_no_bind, ofi_waitable_control);
static struct fi_ops_wait set_ops = { .size = sizeof(set_ops), .wait = set_wait };

int ofi_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		      struct fid_wait **set_out)
{
	if (attr->flags || attr->wait_obj == FI_WAIT_NONE)
		return rdmux_refusal(
			FI_EINVAL, "fi_wait_open: flags must be 0, and wait_obj not FI_WAIT_NONE");

	struct ofi_wait_set *set = calloc(1, sizeof(*set));
	int err = set ? ofi_waitable_init(&set->waitable, set_ready, attr->wait_obj, NULL)
		      : -FI_ENOMEM;

	if (err) {
		free(set);
		return err;
	}
	ofi_fid_init(&set->fid.fid, FI_CLASS_WAIT, &set_fid_ops, NULL);
	set->fid.ops = &set_ops;
	rdmux_list_init(&set->members);
	set->fabric = ofi_fabric_of(fabric);
	set->fabric->users++;
	*set_out = &set->fid;
	return 0;
}
