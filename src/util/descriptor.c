#include "util/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/system.h"

/* A signal that Linux never sends for a descriptor unless it is told to. */
#define MARK 61
#define ABOVE_STANDARD (STDERR_FILENO + 1)

static atomic_int watched = -1;

static int limit(void)
{
	struct rlimit files = { 0 };

	getrlimit(RLIMIT_NOFILE, &files);
	return (int)RDMUX_MIN(files.rlim_cur, 1 << 30);
}

/* Not higher, because the kernel's table is as long as the highest number. */
static int first_of_ours(void)
{
	return RDMUX_MAX(RDMUX_MIN(limit(), FD_SETSIZE) / 2, ABOVE_STANDARD);
}

static int move(int fd, int lowest)
{
	int moved = fd >= lowest ? fd : fcntl(fd, F_DUPFD_CLOEXEC, lowest);

	if (moved >= 0 && moved != fd)
		syscall(SYS_close, fd);
	return moved;
}

int rdmux_descriptor_give(long result)
{
	if (result < 0)
		return -errno;

	int fd = move((int)result, ABOVE_STANDARD);

	if (fd >= 0)
		return fd;
	syscall(SYS_close, result);
	return -EMFILE;
}

int rdmux_descriptor_keep(long result)
{
	if (result < 0)
		return -errno;

	int fd = move((int)result, first_of_ours());

	if (fd < 0)
		fd = rdmux_descriptor_give(result);
	if (fd >= 0)
		rdmux_descriptor_mark(fd, true);
	return fd;
}

int rdmux_descriptor_copy(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, first_of_ours());

	return copy >= 0 ? copy : rdmux_descriptor_give(fcntl(fd, F_DUPFD_CLOEXEC, ABOVE_STANDARD));
}

ino_t rdmux_descriptor_socket(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

bool rdmux_descriptor_is_marked(int fd)
{
	return fcntl(fd, F_GETSIG) == MARK;
}

void rdmux_descriptor_mark(int fd, bool marked)
{
	fcntl(fd, F_SETSIG, marked ? MARK : 0);
}

ssize_t rdmux_descriptor_write(int fd, const void *bytes, size_t length)
{
	rdmux_keep_errno();
	return rdmux_descriptor_is_marked(fd)
		       ? rdmux_system_result(syscall(SYS_write, fd, bytes, length))
		       : -EBADF;
}

bool rdmux_descriptors_are_plenty(int fd)
{
	return (unsigned)(fd - first_of_ours()) < (unsigned)limit() / 4;
}

void rdmux_descriptors_watch(int fd)
{
	watched = fd;
}

bool rdmux_descriptors_are_lost(void)
{
	int fd = watched;

	/* The second look is for an engine that has closed it by itself meanwhile. */
	return fd >= 0 && !rdmux_descriptor_is_marked(fd) && fd == watched;
}

void rdmux_descriptor_close(int fd)
{
	rdmux_keep_errno();
	if (fd >= 0 && (!rdmux_descriptors_are_lost() || rdmux_descriptor_is_marked(fd)))
		syscall(SYS_close, fd);
}
