/*
 * shortage.c: wherever memory or descriptors run out, a call fails cleanly, and the process can
 * carry on once there are more. Each attempt has a new process, which runs out one step later.
 */
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stress/journey.h"
#include "verbs/fixture/runner.h"

#define UNLIMITED (1L << 40)
#define MOST_STEPS 1000
/* So many good attempts in a row, since one may have been helped out of a stall. */
#define ENOUGH 4
#define BLOCKED_MILLISECONDS 300
#define HANG_SECONDS 50

enum resource {
	ALLOCATIONS,
	ONE_ALLOCATION,
	DESCRIPTORS,
	ADDRESS_SPACE
};

enum attempt {
	SUFFICED,
	RAN_OUT = 3
};

struct shortage {
	bool (*travel)(const struct journey *journey);
	enum resource resource;
};

static _Atomic long allocations_left = UNLIMITED;
static atomic_bool fail_once, ran_out;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static bool may_allocate(void)
{
	long left = allocations_left--;

	if (left > 0 || (left < 0 && fail_once))
		return true;
	ran_out = true;
	errno = ENOMEM;
	return false;
}

RDMUX_API void *malloc(size_t size)
{
	return may_allocate() ? __libc_malloc(size) : NULL;
}

RDMUX_API void *calloc(size_t count, size_t size)
{
	return may_allocate() ? __libc_calloc(count, size) : NULL;
}

RDMUX_API void *realloc(void *old, size_t size)
{
	return may_allocate() ? __libc_realloc(old, size) : NULL;
}

RDMUX_API void *aligned_alloc(size_t alignment, size_t size)
{
	return may_allocate() ? __libc_memalign(alignment, size) : NULL;
}

static void set_limit(int resource, rlim_t value)
{
	struct rlimit limit;

	assert_int_equal(getrlimit(resource, &limit), 0);
	limit.rlim_cur = RDMUX_MIN(value, limit.rlim_max);
	assert_int_equal(setrlimit(resource, &limit), 0);
}

static void lift(void)
{
	allocations_left = UNLIMITED;
	set_limit(RLIMIT_NOFILE, RLIM_INFINITY);
	set_limit(RLIMIT_AS, RLIM_INFINITY);
}

static size_t address_space_in_use(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char text[64];

	assert_true(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strtoul(text, NULL, 10) * getpagesize();
}

static void impose(enum resource resource, long step)
{
	fail_once = resource == ONE_ALLOCATION;
	if (resource == DESCRIPTORS)
		set_limit(RLIMIT_NOFILE, step);
	else if (resource == ADDRESS_SPACE)
		set_limit(RLIMIT_AS, address_space_in_use() + (step * step << 16));
	else
		allocations_left = step;
}

static _Noreturn void attempt(const struct shortage *shortage, long step)
{
	struct journey journey = { .when_stalled = lift };

	alarm(HANG_SECONDS);
	journey_begin(&journey);
	impose(shortage->resource, step);

	bool arrived = shortage->travel(&journey);

	lift();
	journey_end(&journey);
	journey = (struct journey){ 0 };
	journey_begin(&journey);
	assert_true(shortage->travel(&journey));
	journey_end(&journey);
	_exit(arrived && !ran_out ? SUFFICED : RAN_OUT);
}

/* A call that blocks waits for as long as its peer, the same process, has no descriptor for it. */
static int await_attempt(pid_t child)
{
	struct pollfd ended = { .fd = pidfd_open(child, 0), .events = POLLIN };
	struct rlimit plenty;
	int status;

	assert_true(ended.fd >= 0 && !getrlimit(RLIMIT_NOFILE, &plenty));
	while (!poll(&ended, 1, BLOCKED_MILLISECONDS))
		prlimit(child, RLIMIT_NOFILE, &plenty, NULL);
	close(ended.fd);
	assert_int_equal(waitpid(child, &status, 0), child);
	return status;
}

static void running_out_is_clean(void **state)
{
	unsigned sufficed = 0;
	long step = 0;

	journey_start_libfabric();
	for (; sufficed < ENOUGH && step < MOST_STEPS; step++) {
		pid_t child = fork();

		if (!child)
			attempt(*state, step);

		int status = await_attempt(child);

		if (status && status != W_EXITCODE(RAN_OUT, 0))
			fail_msg("step %ld has ended with wait status %#x", step, status);
		sufficed = status ? 0 : sufficed + 1;
	}
	assert_in_range(step, ENOUGH + 1, MOST_STEPS - 1);
}

#define TEST_OF(interface, resource)                                                               \
	TEST_WITH(running_out_is_clean, #interface ", " #resource,                                 \
		  (&(const struct shortage){ journey_through_##interface, resource }))
#define TESTS_OF(interface)                                                                        \
	TEST_OF(interface, ALLOCATIONS), TEST_OF(interface, ONE_ALLOCATION),                       \
		TEST_OF(interface, DESCRIPTORS), TEST_OF(interface, ADDRESS_SPACE)

int main(int argc, char **argv)
{
	const struct test tests[] = { TESTS_OF(verbs), TESTS_OF(libfabric), TESTS_OF(scif) };

	setenv("FI_PROVIDER", "rdmux", true);
	return run_tests_apart(tests, argv);
}
