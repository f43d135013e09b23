/*
 * paths.c: stands in for the two paths that programs expect a kernel driver to have made.
 *
 * UCX drops a device whose node is not an accessible character device, and rdma-core's Python tests
 * find a device's network interfaces by listing a folder. The C library's calls that they use are
 * replaced here. Each first does what it always does, and looks at the path only after ENOENT.
 *
 * Threading: safe from any thread, and before the library has been initialised.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "verbs/base/device.h"

/* What programs built for a C library before 2.33 call in place of stat. */
RDMUX_API int rdmux_versioned_stat(int version, const char *path,
				   struct stat *status) __asm__("__xstat");

/* Every address of the host leads to the device. Unlike sysfs, this follows the namespace. */
#define ALL_INTERFACES "/proc/net/dev_snmp6"

static const struct {
	const char *path, *stand_in;
} paths[] = {
	{ "/dev/infiniband/" RDMUX_DEVICE_NODE, "/dev/null" },
	{ RDMUX_DEVICE_FOLDER "/device/net", ALL_INTERFACES },
	{ RDMUX_DEVICE_FOLDER "/device/net/", ALL_INTERFACES },
};

/* After a call on *path has failed: is there another path to try? If so, it is in *path. */
static bool find_stand_in(const char **path)
{
	for (size_t i = 0; errno == ENOENT && i < RDMUX_COUNT(paths); i++) {
		if (!strcmp(*path, paths[i].path)) {
			*path = paths[i].stand_in;
			return true;
		}
	}
	return false;
}

/* The C library's headers give these parameters reserved names. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
RDMUX_API int stat(const char *path, struct stat *status)
{
	while (fstatat(AT_FDCWD, path, status, 0))
		if (!find_stand_in(&path))
			return -1;
	return 0;
}

RDMUX_API int stat64(const char *path, struct stat64 *status)
{
	while (fstatat64(AT_FDCWD, path, status, 0))
		if (!find_stand_in(&path))
			return -1;
	return 0;
}

int rdmux_versioned_stat(int version, const char *path, struct stat *status)
{
	return stat(path, status);
}

RDMUX_API int statx(int folder, const char *path, int flags, unsigned mask, struct statx *status)
{
	while (syscall(SYS_statx, folder, path, flags, mask, status))
		if (!find_stand_in(&path))
			return -1;
	return 0;
}

RDMUX_API int access(const char *path, int mode)
{
	while (syscall(SYS_faccessat, AT_FDCWD, path, mode))
		if (!find_stand_in(&path))
			return -1;
	return 0;
}

RDMUX_API DIR *opendir(const char *path)
{
	int fd;

	while ((fd = open(path, O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC)) < 0)
		if (!find_stand_in(&path))
			return NULL;

	DIR *folder = fdopendir(fd);

	if (!folder)
		close(fd);
	return folder;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
