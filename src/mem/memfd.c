#include "mem/memfd.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "mem/mappings.h"
#include "util/lock.h"
#include "util/system.h"

static bool is_file(int fd, const struct rdmux_memfd *memfd, struct stat *status)
{
	return !fstat(fd, status) && status->st_ino == memfd->inode &&
	       (uint32_t)status->st_dev == memfd->device && !status->st_nlink;
}

/* Only what lives in memory has seals to ask about. */
static bool has_descriptor(const struct rdmux_memfd *memfd)
{
	return is_file(memfd->fd, memfd, &(struct stat){ 0 }) && fcntl(memfd->fd, F_GET_SEALS) >= 0;
}

/* Pages that we have moved into a file move back, whoever else maps them. */
static bool is_our_own(int folder, const char *number)
{
	static const char prefix[] = "/memfd:rdmux-";
	char name[sizeof(prefix)] = "";

	return readlinkat(folder, number, name, sizeof(name) - 1) < 0 || !strcmp(name, prefix);
}

static bool try_descriptor(int folder, const char *number, void *memfd)
{
	((struct rdmux_memfd *)memfd)->fd = (int)strtol(number, NULL, 10);
	return has_descriptor(memfd) && !is_our_own(folder, number);
}

/* Regions come in runs from one file, so the last search is remembered, even if it failed. */
static struct rdmux_memfd find_file(uint64_t inode, uint32_t device)
{
	static struct rdmux_lock lock;
	static struct rdmux_memfd last;

	rdmux_guard(&lock);
	if (last.inode == inode && last.device == device && (last.fd < 0 || has_descriptor(&last)))
		return last;

	RDMUX_SCOPED int folder = rdmux_system_open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
	struct rdmux_memfd tried = { inode, device, -1 };

	if (!rdmux_system_search(folder, try_descriptor, &tried))
		tried.fd = -1;
	return last = tried;
}

uint64_t rdmux_memfd_find(const uint8_t *start, uint64_t length, struct rdmux_memfd *memfd,
			  uint64_t *offset)
{
	uintptr_t first = (uintptr_t)start;
	struct rdmux_mapping mapping = { 0 };
	rdmux_keep_errno();
	RDMUX_WALK(walk, first, first + length);
	bool shared =
		rdmux_mappings_adjacent(&walk, &mapping) > 0 && mapping.shared && mapping.inode;

	if (!shared || (*memfd = find_file(mapping.inode, (uint32_t)mapping.device)).fd < 0)
		*memfd = (struct rdmux_memfd){ 0 };
	*offset = mapping.file_offset + (first - mapping.start);
	return memfd->inode ? RDMUX_MIN(mapping.end - first, length) : 0;
}

/* The number may mean anything by now, and opening a device or a pipe has effects. */
int rdmux_memfd_open(pid_t pid, const struct rdmux_memfd *memfd, bool writable, uint64_t *page_size)
{
	char path[64];
	struct stat status;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, memfd->fd);

	RDMUX_SCOPED int handle = rdmux_system_open(path, O_PATH);

	if (handle < 0 || !is_file(handle, memfd, &status))
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	*page_size = (uint64_t)status.st_blksize;
	return rdmux_system_open(path, writable ? O_RDWR : O_RDONLY);
}
