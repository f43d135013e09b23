#include "mem/remap/move.h"

#include <linux/ioctl.h>
#include <linux/userfaultfd.h>

#include "mem/share.h"
#include "util/system.h"

/* An administrator can grant the full kind through the permissions of this device. */
static int open_by_device(void)
{
	RDMUX_SCOPED int device = rdmux_system_open("/dev/userfaultfd", O_RDWR);

	if (device < 0)
		return device;
	return (int)rdmux_system_result(
		syscall(SYS_ioctl, device, USERFAULTFD_IOC_NEW, (long)O_CLOEXEC));
}

static int open_best(enum rdmux_share_guard *kind)
{
	/* The way back freezes the page file, so a kernel that cannot do that has no guard. */
	struct uffdio_api api = { .api = UFFD_API, .features = UFFD_FEATURE_WP_HUGETLBFS_SHMEM };
	int guard = (int)syscall(SYS_userfaultfd, O_CLOEXEC);

	if (guard < 0)
		guard = open_by_device();
	*kind = guard < 0 ? RDMUX_GUARD_USER_MODE : RDMUX_GUARD_FULL;
	if (guard < 0)
		guard = (int)rdmux_system_result(
			syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));

	int err = guard < 0 ? guard : rdmux_system_ioctl(guard, UFFDIO_API, &api);

	if (!err)
		return guard;
	rdmux_system_close(guard);
	*kind = RDMUX_GUARD_NONE;
	return err;
}

enum rdmux_share_guard rdmux_share_best_guard(void)
{
	enum rdmux_share_guard kind;

	rdmux_system_close(open_best(&kind));
	return kind;
}

int rdmux_guard_freeze(struct rdmux_span span, bool anonymous)
{
	struct uffdio_range range = { .start = span.start, .len = span.length };
	/* Write protection misses anonymous pages that were never touched. */
	struct uffdio_register watch = { .range = range,
					 .mode = UFFDIO_REGISTER_MODE_WP |
						 (anonymous ? UFFDIO_REGISTER_MODE_MISSING : 0) };
	struct uffdio_writeprotect protect = { .range = range,
					       .mode = UFFDIO_WRITEPROTECT_MODE_WP };
	enum rdmux_share_guard kind;
	int guard = open_best(&kind);

	if (guard < 0)
		return guard;

	int err = rdmux_system_ioctl(guard, UFFDIO_REGISTER, &watch);

	if (!err)
		err = rdmux_system_ioctl(guard, UFFDIO_WRITEPROTECT, &protect);
	if (!err)
		return guard;
	rdmux_system_close(guard);
	return err;
}

void rdmux_guard_thaw(int guard, struct rdmux_span span)
{
	struct uffdio_range range = { .start = span.start, .len = span.length };

	if (guard < 0)
		return;
	/* Closing would do both, but a child of vfork may hold the descriptor open. */
	rdmux_system_ioctl(guard, UFFDIO_UNREGISTER, &range);
	rdmux_system_ioctl(guard, UFFDIO_WAKE, &range);
	rdmux_system_close(guard);
}
