#include "runtime/threads.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "util/system.h"

/* ThreadSanitizer starts a thread of its own with the first that the process starts. */
#ifdef __SANITIZE_THREAD__
#define THREADS_PER_PROGRESS_THREAD 2
#else
#define THREADS_PER_PROGRESS_THREAD 1
#endif

/* PF_EXITING, in the ninth field of a thread's stat file. */
#define EXITING 0x4
#define FIELDS_FROM_NAME_TO_FLAGS 7

#define MOST_ROUNDS 1000
#define ROUND_NANOSECONDS 50000

static atomic_bool progress_thread_running;

void rdmux_threads_note_progress_thread(bool running)
{
	atomic_store(&progress_thread_running, running);
}

/* For the name of a thread's folder in /proc/self/task. ".." is the main thread's. */
static bool has_ended(const char *thread)
{
	char path[48], text[256];

	(void)snprintf(path, sizeof(path), "/proc/self/task/%.16s/stat", thread);

	long length = rdmux_system_read_text(path, text, sizeof(text));

	if (length < 0)
		return length == -ENOENT || length == -ESRCH;

	const char *field = strrchr(text, ')');

	for (unsigned i = 0; field && i < FIELDS_FROM_NAME_TO_FLAGS; i++)
		field = strchr(field + 1, ' ');
	return field && strtoul(field, NULL, 10) & EXITING;
}

/* The folder has a link for each thread, besides the usual two. An ended main thread stays. */
static bool lists_more_than(int folder, long allowed)
{
	long threads = rdmux_system_link_count(folder) - 2;

	if (threads < 1 || threads != allowed + 1)
		return threads < 1 || threads > allowed;
	return !has_ended("..") || rdmux_system_link_count(folder) - 2 > threads;
}

/* Counts down a long for each thread that lives. */
static bool is_one_too_many(int folder, const char *thread, void *allowed)
{
	return !has_ended(thread) && --*(long *)allowed < 0;
}

bool rdmux_threads_exceed(unsigned count)
{
	long allowed =
		count + (atomic_load(&progress_thread_running) ? THREADS_PER_PROGRESS_THREAD : 0);
	RDMUX_SCOPED int folder = rdmux_system_open("/proc/self/task", O_RDONLY | O_DIRECTORY);

	/* The kernel counts a thread for a moment after its join, so those that end are awaited. */
	for (unsigned round = 0; folder >= 0 && round < MOST_ROUNDS; round++) {
		if (!lists_more_than(folder, allowed))
			return false;
		if (rdmux_system_search(folder, is_one_too_many, &(long){ allowed }))
			break;
		syscall(SYS_nanosleep, &(struct timespec){ .tv_nsec = ROUND_NANOSECONDS }, NULL);
	}
	return true;
}
