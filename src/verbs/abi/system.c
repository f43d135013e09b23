/* system.c: the calls about fork and sysfs, neither of which this device depends on. */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "util/compiler.h"
#include "verbs/base/result.h"

/* Exported by libibverbs, though its public header leaves them out. */
RDMUX_API int ibv_dontfork_range(void *base, size_t size);
RDMUX_API int ibv_dofork_range(void *base, size_t size);
RDMUX_API const char *ibv_get_sysfs_path(void);
RDMUX_API int ibv_read_sysfs_file(const char *folder, const char *file, char *text, size_t size);

/* Registered memory stays the parent's across fork, and the child gets a copy, with no help. */
RDMUX_API enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

RDMUX_API int ibv_fork_init(void)
{
	return 0;
}

int ibv_dontfork_range(void *base, size_t size)
{
	return 0;
}

int ibv_dofork_range(void *base, size_t size)
{
	return 0;
}

const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Returns the length of the text without its last newline, or -1. */
int ibv_read_sysfs_file(const char *folder, const char *file, char *text, size_t size)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s/%s", folder, file) >= (int)sizeof(path))
		return rdmux_as_minus_one(-ENAMETOOLONG);

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;

	ssize_t length = read(fd, text, size);

	close(fd);
	if (length < 0)
		return -1;
	if (length && text[length - 1] == '\n')
		length--;
	if ((size_t)length == size)
		return rdmux_as_minus_one(-EOVERFLOW);
	text[length] = '\0';
	return (int)length;
}
