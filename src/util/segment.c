#include "util/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/descriptor.h"

void *rdmux_sparse_map(size_t length, int protection, int fd, uint64_t offset)
{
	long page = getpagesize();
	long flags = MAP_NORESERVE | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
	long seed = syscall(SYS_mmap, 0L, page, (long)protection, flags, (long)fd, offset);

	if (seed == -1)
		return NULL;
	syscall(SYS_munlock, seed, page);

	long start = syscall(SYS_mremap, seed, page, length, (long)MREMAP_MAYMOVE);

	if (start == -1) {
		syscall(SYS_munmap, seed, page);
		return NULL;
	}
	/* A core dump would fill in every hole. */
	syscall(SYS_madvise, start, length, MADV_DONTDUMP);
	return (void *)start;
}

int rdmux_segment_create(const char *name, size_t size)
{
	struct rlimit limit;

	/* Past this limit ftruncate raises SIGXFSZ. */
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size)
		return -EFBIG;

	int fd = rdmux_descriptor_keep(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));

	if (fd < 0)
		return fd;
	if (ftruncate(fd, (off_t)size) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		return rdmux_descriptor_abandon(fd, -errno);
	return fd;
}

void *rdmux_segment_map(int fd, size_t offset, size_t length, bool writable)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;

	if (seals < 0 || fstat(fd, &status))
		return NULL;
	if (!(seals & F_SEAL_SHRINK) || (size_t)status.st_size < offset + length) {
		errno = EPROTO;
		return NULL;
	}
	return rdmux_sparse_map(length, PROT_READ | (writable ? PROT_WRITE : 0), fd, offset);
}
