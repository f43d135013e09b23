/* sparse.h: large mappings of which few pages are ever touched. */
#ifndef RDMUX_UTIL_SPARSE_H
#define RDMUX_UTIL_SPARSE_H

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * Like mmap, but NULL on failure, and for @fd of -1 private and anonymous. Under
 * mlockall(MCL_FUTURE), mmap would fill every page or pass RLIMIT_MEMLOCK, so this maps one page,
 * unlocks it, and lets it grow.
 */
static inline void *rdmux_sparse_map(size_t length, int protection, int fd, uint64_t offset)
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

#endif
