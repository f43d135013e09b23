/*
 * system.h: system calls made directly, returning -errno.
 *
 * Sanitizers, UCX and Open MPI hook the C library's wrappers. Their hooks take locks, and would
 * conclude that the program's memory had been replaced. Nothing here is a cancellation point.
 * Addresses are integers, because it is the kernel that follows them.
 */
#ifndef RDMUX_UTIL_SYSTEM_H
#define RDMUX_UTIL_SYSTEM_H

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RDMUX_READ_WRITE (PROT_READ | PROT_WRITE)

static inline long rdmux_system_result(long result)
{
	return result == -1 ? -errno : result;
}

static inline size_t rdmux_system_page_size(void)
{
	return (size_t)getpagesize();
}

static inline void *rdmux_system_pointer(uintptr_t address)
{
	return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static inline int rdmux_system_open(const char *path, int flags)
{
	return (int)rdmux_system_result(syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC));
}

/* Harmless for a negative descriptor. */
static inline void rdmux_system_close(int file)
{
	if (file >= 0)
		syscall(SYS_close, file);
}

static inline void rdmux_system_close_at(const int *file)
{
	rdmux_system_close(*file);
}

/* Marks a descriptor that is closed when its block is left. */
#define RDMUX_SCOPED __attribute__((cleanup(rdmux_system_close_at)))

static inline long rdmux_system_read(int file, char *buffer, size_t size)
{
	return rdmux_system_result(syscall(SYS_read, file, buffer, size));
}

/* Reads the start of a file in /proc. After a failure @text is empty. */
static inline long rdmux_system_read_text(const char *path, char *text, size_t size)
{
	RDMUX_SCOPED int file = rdmux_system_open(path, O_RDONLY);
	long length = file < 0 ? file : rdmux_system_read(file, text, size - 1);

	text[length < 0 ? 0 : length] = '\0';
	return length;
}

/* Offers @found the folder's entries, but for those with a leading dot, until it is true of one. */
static inline bool rdmux_system_search(int folder,
				       bool (*found)(int folder, const char *name, void *context),
				       void *context)
{
	_Alignas(struct dirent64) char entries[2048];
	const struct dirent64 *entry;

	lseek(folder, 0, SEEK_SET);
	for (long length; (length = getdents64(folder, entries, sizeof(entries))) > 0;) {
		for (long at = 0; at < length; at += entry->d_reclen) {
			entry = (const struct dirent64 *)&entries[at];
			if (entry->d_name[0] != '.' && found(folder, entry->d_name, context))
				return true;
		}
	}
	return false;
}

/* 0 if it cannot be found out. */
static inline long rdmux_system_link_count(int file)
{
	struct stat status = { 0 };

	return syscall(SYS_fstat, file, &status) ? 0 : (long)status.st_nlink;
}

static inline int rdmux_system_ioctl(int file, unsigned long request, void *argument)
{
	return (int)rdmux_system_result(syscall(SYS_ioctl, file, request, argument));
}

/* New private memory, or 0. */
static inline uintptr_t rdmux_system_allocate(size_t length)
{
	long address = syscall(SYS_mmap, 0L, length, (long)RDMUX_READ_WRITE,
			       (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE), -1L, 0L);

	return address == -1 ? 0 : (uintptr_t)address;
}

static inline void rdmux_system_unmap(uintptr_t start, size_t length)
{
	if (length)
		syscall(SYS_munmap, start, length);
}

/* Replaces what is at @to in one step: other threads never see a hole. */
static inline int rdmux_system_remap(uintptr_t from, size_t length, uintptr_t to)
{
	long flags = MREMAP_MAYMOVE | MREMAP_FIXED;

	return syscall(SYS_mremap, from, length, length, flags, to) == -1 ? -errno : 0;
}

/* The same, but leaves an empty mapping with the same flags at @from. */
static inline int rdmux_system_remap_pages(uintptr_t from, size_t length, uintptr_t to)
{
	long flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;

	return syscall(SYS_mremap, from, length, length, flags, to) == -1 ? -errno : 0;
}

static inline int rdmux_system_protect(uintptr_t start, size_t length, int protection)
{
	return (int)rdmux_system_result(syscall(SYS_mprotect, start, length, (long)protection));
}

static inline int rdmux_system_advise(uintptr_t start, size_t length, int advice)
{
	return (int)rdmux_system_result(syscall(SYS_madvise, start, length, advice));
}

#endif
