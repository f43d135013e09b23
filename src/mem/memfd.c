#include "mem/memfd.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "mem/mappings.h"
#include "util/lock.h"
#include "util/system.h"

static bool is_file(const struct stat *status, const struct rdmux_memfd *memfd)
{
	return status->st_ino == memfd->inode && (uint32_t)status->st_dev == memfd->device &&
	       !status->st_nlink;
}

/* Only what lives in memory has seals to ask about. */
static bool is_descriptor_of(int fd, const struct rdmux_memfd *memfd, struct stat *status)
{
	return !fstat(fd, status) && is_file(status, memfd) && fcntl(fd, F_GET_SEALS) >= 0;
}

/* Pages that we have moved into a file move back, whoever else maps them. */
static bool is_our_own(DIR *folder, const char *number)
{
	static const char prefix[] = "/memfd:rdmux-";
	char name[sizeof(prefix)] = "";

	return readlinkat(dirfd(folder), number, name, sizeof(name) - 1) < 0 ||
	       !strcmp(name, prefix);
}

static int search_descriptors(const struct rdmux_memfd *memfd)
{
	DIR *folder = opendir("/proc/self/fd");
	struct stat status;
	int found = -1;

	for (const struct dirent *entry; folder && found < 0 && (entry = readdir(folder));) {
		int fd = entry->d_name[0] == '.' ? -1 : (int)strtol(entry->d_name, NULL, 10);

		if (is_descriptor_of(fd, memfd, &status) && !is_our_own(folder, entry->d_name))
			found = fd;
	}
	if (folder)
		closedir(folder);
	return found;
}

/* Regions come in runs from one file, so the last search is remembered, even if it failed. */
static int find_descriptor(const struct rdmux_memfd *memfd)
{
	static struct rdmux_lock lock;
	static struct rdmux_memfd last;
	struct stat status;

	rdmux_guard(&lock);
	if (last.inode != memfd->inode || last.device != memfd->device ||
	    (last.fd >= 0 && !is_descriptor_of(last.fd, memfd, &status)))
		last = (struct rdmux_memfd){ memfd->inode, memfd->device,
					     search_descriptors(memfd) };
	return last.fd;
}

uint64_t rdmux_memfd_find(const uint8_t *start, uint64_t length, struct rdmux_memfd *memfd,
			  uint64_t *offset)
{
	uintptr_t first = (uintptr_t)start;
	struct rdmux_mapping mapping = { 0 };
	int saved_errno = errno;
	RDMUX_WALK(walk, first, first + length);
	bool shared =
		rdmux_mappings_adjacent(&walk, &mapping) > 0 && mapping.shared && mapping.inode;

	*memfd = (struct rdmux_memfd){ mapping.inode, (uint32_t)mapping.device, -1 };
	if (!shared || (memfd->fd = find_descriptor(memfd)) < 0)
		*memfd = (struct rdmux_memfd){ 0 };
	*offset = mapping.file_offset + (first - mapping.start);
	errno = saved_errno;
	return memfd->inode ? RDMUX_MIN(mapping.end - first, length) : 0;
}

/* The number may mean anything by now, and opening a device or a pipe has effects. */
int rdmux_memfd_open(pid_t pid, const struct rdmux_memfd *memfd, bool writable, uint64_t *page_size)
{
	char path[64];
	struct stat status;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, memfd->fd);

	RDMUX_SCOPED int handle = rdmux_system_open(path, O_PATH);

	if (handle < 0 || fstat(handle, &status) || !is_file(&status, memfd))
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	*page_size = (uint64_t)status.st_blksize;
	return rdmux_system_open(path, writable ? O_RDWR : O_RDONLY);
}
