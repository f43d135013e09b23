/* sleepers.c: asks the kernel what this process's threads are blocked on. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "debug/check.h"

#define PATH_BYTES (NAME_MAX + 32)

/* The thread may have woken since, and its arguments be gone, so they are not read in place. */
static bool peek(unsigned long address, void *bytes, size_t length)
{
	int memory = open("/proc/thread-self/mem", O_RDONLY | O_CLOEXEC);

	if (memory < 0)
		return false;

	bool whole = pread(memory, bytes, length, (off_t)address) == (ssize_t)length;

	close(memory);
	return whole;
}

static bool poll_has(unsigned long entries, unsigned long count, int fd)
{
	struct pollfd entry;

	for (unsigned long i = 0; i < count; i++)
		if (peek(entries + i * sizeof(entry), &entry, sizeof(entry)) && entry.fd == fd)
			return entry.events & POLLIN;
	return false;
}

static bool select_has(unsigned long count, unsigned long readable, int fd)
{
	unsigned long word;

	return (unsigned long)fd < count &&
	       peek(readable + fd / LONG_BIT * sizeof(word), &word, sizeof(word)) &&
	       word >> fd % LONG_BIT & 1;
}

/* Does any line of the file at @path say that something waits for @fd? */
static bool any_line(const char *path, bool (*says)(char *line, int fd), int fd)
{
	FILE *file = fopen(path, "re");
	bool found = false;
	char line[256];

	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file))
		found = says(line, fd);
	fclose(file);
	return found;
}

/* @line is of an epoll descriptor's fdinfo. */
static bool epoll_has(char *line, int fd)
{
	return !strncmp(line, "tfd:", strlen("tfd:")) &&
	       strtol(line + strlen("tfd:"), NULL, 10) == fd;
}

/* @line has the number of a system call and its arguments, or says that the thread is running. */
static bool call_waits_for(char *line, int fd)
{
	char path[PATH_BYTES], *rest;
	long number = strtol(line, &rest, 10);
	bool in_call = rest != line;
	unsigned long first = strtoul(rest, &rest, 16);
	unsigned long second = strtoul(rest, &rest, 16);

	switch (in_call ? number : -1) {
	case SYS_read:
		return (int)first == fd;
#ifdef SYS_poll
	case SYS_poll:
#endif
	case SYS_ppoll:
		return poll_has(first, second, fd);
#ifdef SYS_select
	case SYS_select:
#endif
	case SYS_pselect6:
		return select_has(first, second, fd);
#ifdef SYS_epoll_wait
	case SYS_epoll_wait:
#endif
	case SYS_epoll_pwait:
	case SYS_epoll_pwait2:
		snprintf(path, sizeof(path), "/proc/thread-self/fdinfo/%lu", first);
		return any_line(path, epoll_has, fd);
	default:
		return false;
	}
}

bool rdmux_check_has_sleeper(int fd)
{
	DIR *threads = opendir("/proc/self/task");
	char path[PATH_BYTES];
	bool found = false;

	if (!threads)
		return false;
	for (struct dirent *entry; !found && (entry = readdir(threads));) {
		snprintf(path, sizeof(path), "/proc/self/task/%s/syscall", entry->d_name);
		found = entry->d_name[0] != '.' && any_line(path, call_waits_for, fd);
	}
	closedir(threads);
	return found;
}
