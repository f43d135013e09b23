/* share_fixture.h: what the tests of page sharing have in common. */
#ifndef RDMUX_TESTS_ENGINE_SHARE_FIXTURE_H
#define RDMUX_TESTS_ENGINE_SHARE_FIXTURE_H

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "mem/mappings.h"
#include "mem/share.h"
#include "refuse.h"
#include "runtime/threads.h"

#define PAGE ((size_t)getpagesize())
#define MIB ((size_t)1 << 20)

static inline uint8_t *map_at(uint8_t *address, size_t length)
{
	uint8_t *start = mmap(
		address, length, PROT_READ | PROT_WRITE,
		MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);

	assert_ptr_not_equal(start, MAP_FAILED);
	return start;
}

static inline uint8_t *map_filled(size_t length, uint8_t value)
{
	return memset(map_at(NULL, length), value, length);
}

static inline bool all_are(const uint8_t *start, size_t length, uint8_t value)
{
	return start[0] == value && !memcmp(start, start + 1, length - 1);
}

static inline struct rdmux_share *share_as(enum rdmux_share_policy policy, uint8_t *start,
					   size_t length)
{
	struct rdmux_share *share = NULL;
	const char *why = NULL;

	if (rdmux_share_acquire(start, length, policy, &share, &why)) {
		fail_msg("not shared: %s", why);
		abort();
	}
	return share;
}

static inline struct rdmux_share *share_always(uint8_t *start, size_t length)
{
	return share_as(RDMUX_SHARE_VOUCHED_WINDOW, start, length);
}

static inline void assert_refused(enum rdmux_share_policy policy, uint8_t *start, size_t length,
				  int err, const char *cause)
{
	struct rdmux_share *share = NULL;
	const char *why = "";

	assert_int_equal(rdmux_share_acquire(start, length, policy, &share, &why), err);
	assert_null(share);
	if (!strstr(why, cause))
		fail_msg("\"%s\" does not mention \"%s\"", why, cause);
}

static inline struct rdmux_mapping mapping_at(const uint8_t *address)
{
	struct rdmux_mappings walk;
	struct rdmux_mapping mapping = { 0 };

	assert_int_equal(rdmux_mappings_open(&walk, (uintptr_t)address, (uintptr_t)address + 1), 0);
	assert_int_equal(rdmux_mappings_next(&walk, &mapping), 1);
	rdmux_mappings_close(&walk);
	return mapping;
}

static inline bool is_shared(const uint8_t *address)
{
	return mapping_at(address).shared;
}

static inline size_t file_bytes(void)
{
	struct stat status;

	assert_int_equal(fstat(rdmux_share_file(), &status), 0);
	return (size_t)status.st_blocks * 512;
}

/* Runs after each test. */
static inline int page_file_is_empty(void **state)
{
	rdmux_share_collect();
	return file_bytes() ? -1 : 0;
}

#define SHARE_TEST(name) cmocka_unit_test_teardown(name, page_file_is_empty)

static inline void assert_child_succeeds(pid_t child)
{
	int status = -1;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static inline void *idle(void *unused)
{
	for (;;)
		pause();
	return NULL;
}

/* As in a program that has started the engine. */
static inline int start_helper(void **state)
{
	pthread_t helper;

	rdmux_threads_note_progress_thread(true);
	return rdmux_share_start() || pthread_create(&helper, NULL, idle, NULL) ||
	       pthread_detach(helper);
}

/* From now on this thread has no ioctl, so neither PROCMAP_QUERY nor userfaultfd. */
static inline int imitate_old_kernel(void **state)
{
	return fail_system_call(SYS_ioctl, ENOTTY);
}

#endif
