/* When pages are not shared, and that nothing is lost when they are. */
#include <fcntl.h>
#include <linux/io_uring.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "engine/share_fixture.h"
#include "mem/remap/extents.h"
#include "mem/remap/hazards.h"
#include "mem/remap/throttle.h"
#include "util/clock.h"

static void wrong_ranges_are_refused_with_the_cause(void **state)
{
	uint8_t *start = map_filled(2 * PAGE, 1);
	uint8_t *frame = __builtin_frame_address(0);
	int program = open("/proc/self/exe", O_RDONLY);

	assert_refused(RDMUX_SHARE_VOUCHED_WINDOW, start, 0, -EINVAL, "whole pages");
	assert_refused(RDMUX_SHARE_VOUCHED_WINDOW, start + 1, PAGE, -EINVAL, "whole pages");
	assert_refused(RDMUX_SHARE_VOUCHED_WINDOW, start, -PAGE, -EINVAL, "whole pages");
	assert_refused(RDMUX_SHARE_VOUCHED_BUFFER, frame - (uintptr_t)frame % PAGE, PAGE, -ENOTSUP,
		       "stack");
	(void)mmap(start + PAGE, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, program, 0);
	assert_refused(RDMUX_SHARE_VOUCHED_BUFFER, start, 2 * PAGE, -ENOTSUP, "file");
	(void)mmap(start + PAGE, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, program, 0);
	assert_refused(RDMUX_SHARE_VOUCHED_WINDOW, start, 2 * PAGE, -ENOTSUP, "shared mapping");
	munmap(start + PAGE, PAGE);
	assert_refused(RDMUX_SHARE_VOUCHED_WINDOW, start, 2 * PAGE, -EFAULT, "unmapped");
	assert_false(is_shared(start));
	munmap(start, PAGE);
	close(program);
}

static struct rlimit lower_limit(int resource, size_t value)
{
	struct rlimit before;

	assert_int_equal(getrlimit(resource, &before), 0);
	assert_int_equal(setrlimit(resource, &(struct rlimit){ value, before.rlim_max }), 0);
	return before;
}

static void file_size_limit_is_an_error_that_changes_nothing(void **state)
{
	uint8_t *start = map_filled(2 * MIB, 1);
	struct rdmux_share *share = NULL;
	const char *why = "";

	/* The first mapping fits, and has to move back when the second does not. */
	mprotect(start, PAGE, PROT_READ);

	struct rlimit before = lower_limit(RLIMIT_FSIZE, MIB);
	int too_large =
		rdmux_share_acquire(start, 2 * MIB, RDMUX_SHARE_VOUCHED_WINDOW, &share, &why);
	bool was_left_shared = is_shared(start);

	share = share_always(start, MIB / 2);
	setrlimit(RLIMIT_FSIZE, &before);
	rdmux_share_release(share);
	assert_int_equal(too_large, -EFBIG);
	assert_non_null(strstr(why, "RLIMIT_FSIZE"));
	assert_false(was_left_shared);
	assert_true(all_are(start, 2 * MIB, 1));
	munmap(start, 2 * MIB);
}

static void buffers_leave_half_of_the_budget_to_windows(void **state)
{
	static struct rdmux_share *shares[RDMUX_SHARED_RANGES_MAX];
	size_t length = 2 * RDMUX_SHARED_RANGES_MAX * PAGE;
	uint8_t *start = map_at(NULL, length);

	for (size_t i = 0; i < RDMUX_SHARED_RANGES_MAX; i++) {
		if (i == RDMUX_SHARED_RANGES_MAX / 2)
			assert_refused(RDMUX_SHARE_VOUCHED_BUFFER, start + PAGE, PAGE, -ENOSPC,
				       "too many");
		shares[i] = share_always(start + 2 * i * PAGE, PAGE);
	}
	assert_refused(RDMUX_SHARE_WINDOW, start + PAGE, PAGE, -ENOSPC, "too many");
	/* Pages that are shared already cost nothing. */
	rdmux_share_release(share_as(RDMUX_SHARE_WINDOW, start, PAGE));
	for (size_t i = RDMUX_SHARED_RANGES_MAX; i-- > 0;)
		rdmux_share_release(shares[i]);
	rdmux_share_release(share_as(RDMUX_SHARE_WINDOW, start + PAGE, PAGE));
	munmap(start, length);
}

/* Returns how many of a loop's registrations were shared. */
static unsigned simulate_loop(struct rdmux_throttle *throttle, uint64_t *now, uint64_t lifetime)
{
	unsigned shared = 0;

	for (unsigned i = 0; i < 1000; i++, *now += lifetime) {
		if (rdmux_throttle_allows(throttle, MIB, *now)) {
			rdmux_throttle_record(throttle, MIB, *now, *now + lifetime);
			shared++;
		}
	}
	return shared;
}

static void short_registrations_stop_sharing_for_their_size_and_for_a_while(void **state)
{
	struct rdmux_throttle throttle = { 0 };
	uint64_t now = RDMUX_SECOND;

	assert_in_range(simulate_loop(&throttle, &now, 200 * RDMUX_MICROSECOND), 4, 10);
	assert_false(rdmux_throttle_allows(&throttle, MIB, now - 100 * RDMUX_MILLISECOND));
	assert_true(rdmux_throttle_allows(&throttle, 16 * MIB, now));
	now += RDMUX_SECOND;
	assert_int_equal(simulate_loop(&throttle, &now, 100 * RDMUX_MILLISECOND), 1000);
}

static void loop_of_registrations_settles_on_not_sharing(void **state)
{
	uint8_t *start = map_filled(4 * MIB, 1);
	struct rdmux_share *share;
	const char *why = "";
	unsigned shared = 0;

	for (; shared < 200 &&
	       !rdmux_share_acquire(start, 4 * MIB, RDMUX_SHARE_VOUCHED_BUFFER, &share, &why);
	     shared++)
		rdmux_share_release(share);
	assert_true(shared >= 4 && strstr(why, "short-lived"));
	rdmux_share_release(share_always(start, 4 * MIB));
	munmap(start, 4 * MIB);
}

/* A sanitizer's allocator is the foreign one here. */
static void only_a_foreign_allocator_has_its_purges_blocked(void **state)
{
	uint8_t *start = map_filled(8 * PAGE, 1);
	struct rdmux_share *share = share_as(RDMUX_SHARE_VOUCHED_BUFFER, start, 8 * PAGE);
	bool glibc = rdmux_hazards_allocator_is_glibc();

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	assert_false(glibc);
#endif
	assert_int_equal(madvise(start, PAGE, MADV_DONTNEED), glibc ? 0 : -1);
	assert_int_equal(start[0], 1);
	rdmux_share_release(share);
	assert_int_equal(madvise(start, PAGE, MADV_DONTNEED), 0);
	assert_int_equal(start[0], 0);
	if (!glibc && geteuid()) {
		struct rlimit before = lower_limit(RLIMIT_MEMLOCK, PAGE);

		assert_refused(RDMUX_SHARE_VOUCHED_BUFFER, start, 8 * PAGE, -EBUSY,
			       "RLIMIT_MEMLOCK");
		setrlimit(RLIMIT_MEMLOCK, &before);
	}
	munmap(start, 8 * PAGE);
}

static void pinned_pages_move_neither_way(void **state)
{
	struct io_uring_params parameters = { 0 };
	int ring = (int)syscall(SYS_io_uring_setup, 1, &parameters);

	if (ring < 0)
		skip();

	uint8_t *start = map_filled(2 * PAGE, 1);
	struct rdmux_share *share = share_always(start, PAGE);
	struct iovec buffer = { start, 2 * PAGE };
	bool pinned = !syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1);

	rdmux_share_release(share);
	if (pinned) {
		assert_true(is_shared(start));
		assert_refused(RDMUX_SHARE_VOUCHED_BUFFER, start + PAGE, PAGE, -EBUSY, "VmPin");
		assert_refused(RDMUX_SHARE_WINDOW, start + PAGE, PAGE, -EBUSY, "VmPin");
		syscall(SYS_io_uring_register, ring, IORING_UNREGISTER_BUFFERS, NULL, 0);
		rdmux_share_collect();
	}
	assert_false(is_shared(start));
	close(ring);
	munmap(start, 2 * PAGE);
	if (!pinned)
		skip();
}

struct writer {
	pthread_t thread;
	uint8_t *start;
	size_t pages;
	bool by_system_call;
	_Atomic(uint8_t *) frame;
	atomic_bool stop;
	unsigned lost;
};

/* Counts up in each page, so a lost store shows in the next round. */
static void *write_rounds(void *argument)
{
	struct writer *writer = argument;
	int channel[2];

	writer->lost = pipe(channel) != 0;
	atomic_store(&writer->frame, __builtin_frame_address(0));
	for (uint32_t round = 1; !atomic_load(&writer->stop); round++) {
		for (size_t page = 0; page < writer->pages; page++) {
			volatile uint32_t *word = (uint32_t *)(writer->start + page * PAGE);

			writer->lost += round > 1 && *word != round - 1;
			if (!writer->by_system_call)
				*word = round;
			else if (write(channel[1], &round, 4) != 4 ||
				 read(channel[0], (void *)word, 4) != 4)
				writer->lost++;
		}
	}
	close(channel[0]);
	close(channel[1]);
	return NULL;
}

static void start_writer(struct writer *writer)
{
	assert_int_equal(pthread_create(&writer->thread, NULL, write_rounds, writer), 0);
	while (!atomic_load(&writer->frame))
		sched_yield();
}

static void stop_writer(struct writer *writer)
{
	atomic_store(&writer->stop, true);
	pthread_join(writer->thread, NULL);
	assert_int_equal(writer->lost, 0);
}

static void assert_nothing_is_lost(bool by_system_call)
{
	struct writer writer = { .start = map_at(NULL, 1024 * PAGE),
				 .pages = 1024,
				 .by_system_call = by_system_call };

	start_writer(&writer);
	for (size_t i = 0; i < 20; i++)
		rdmux_share_release(share_always(writer.start + i * 50 * PAGE, 50 * PAGE));
	stop_writer(&writer);
	munmap(writer.start, writer.pages * PAGE);
}

static void stores_of_another_thread_are_not_lost(void **state)
{
	if (rdmux_share_best_guard() == RDMUX_GUARD_NONE)
		skip();
	assert_nothing_is_lost(false);
}

static void system_calls_of_another_thread_are_not_lost(void **state)
{
	assert_int_equal(rdmux_share_best_guard(), RDMUX_GUARD_FULL);
	assert_nothing_is_lost(true);
}

static void pages_wait_to_move_back_until_no_store_can_be_lost(void **state)
{
	const enum rdmux_share_policy policies[] = { RDMUX_SHARE_WINDOW,
						     RDMUX_SHARE_VOUCHED_WINDOW };

	for (size_t i = 0; i < RDMUX_COUNT(policies); i++) {
		struct writer writer = { .start = map_filled(64 * PAGE, 0), .pages = 64 };
		struct rdmux_share *share = share_as(policies[i], writer.start, 64 * PAGE);
		bool guarded = policies[i] != RDMUX_SHARE_WINDOW &&
			       rdmux_share_best_guard() == RDMUX_GUARD_FULL;

		start_writer(&writer);
		rdmux_share_release(share);
		assert_int_equal(is_shared(writer.start), !guarded);
		stop_writer(&writer);
		rdmux_share_collect();
		assert_false(is_shared(writer.start));
		munmap(writer.start, 64 * PAGE);
	}
}

static void pages_that_wait_are_private_to_a_child(void **state)
{
	uint8_t *start = map_filled(4 * PAGE, 1);
	struct rdmux_share *share = share_as(RDMUX_SHARE_WINDOW, start, 4 * PAGE);
	struct writer writer = { 0 };

	start_writer(&writer);
	rdmux_share_release(share);

	pid_t child = fork();

	if (!child)
		_exit(!all_are(start, 4 * PAGE, 1) || !memset(start, 2, 4 * PAGE));
	memset(start + PAGE, 3, PAGE);
	assert_child_succeeds(child);
	assert_true(all_are(start, PAGE, 1) && all_are(start + PAGE, PAGE, 3));
	stop_writer(&writer);
	munmap(start, 4 * PAGE);
}

static void with_other_threads_each_policy_needs_its_guard(void **state)
{
	enum rdmux_share_guard guard = rdmux_share_best_guard();
	uint8_t *start = map_filled(64 * PAGE, 1);
	struct writer writer = { 0 };

	/* Tells it from a stack, whatever lies below. */
	mprotect(start, 32 * PAGE, PROT_READ);
	start += 32 * PAGE;
	start_writer(&writer);
	assert_refused(RDMUX_SHARE_WINDOW, start, 32 * PAGE, -EBUSY, "--direct map");
	if (guard != RDMUX_GUARD_NONE)
		rdmux_share_release(share_as(RDMUX_SHARE_VOUCHED_BUFFER, start, 32 * PAGE));
	else
		assert_refused(RDMUX_SHARE_VOUCHED_BUFFER, start, 32 * PAGE, -EBUSY,
			       "other threads");
	rdmux_share_release(share_always(start, 32 * PAGE));
	assert_true(all_are(start, 32 * PAGE, 1));

	uint8_t *frame = atomic_load(&writer.frame);

	assert_refused(RDMUX_SHARE_VOUCHED_BUFFER, frame - (uintptr_t)frame % PAGE, PAGE, -ENOTSUP,
		       "stack");
	stop_writer(&writer);
	munmap(start - 32 * PAGE, 64 * PAGE);
}

/* The top of a thread's stack has its descriptor, to which the kernel writes. */
static void *share_own_stack(void *done)
{
	uint8_t *frame = __builtin_frame_address(0);
	uint8_t *start = frame - (uintptr_t)frame % PAGE - 4 * PAGE;
	size_t to_top = ((uintptr_t)pthread_self() - (uintptr_t)start) / PAGE * PAGE + PAGE;

	rdmux_share_release(share_always(start, 4 * PAGE));

	struct rdmux_share *share = share_always(start, to_top);
	pid_t child = fork();

	if (!child)
		_exit(is_shared(frame));
	assert_child_succeeds(child);
	assert_true(is_shared(frame));
	rdmux_share_release(share);
	sem_post(done);
	return NULL;
}

static void thread_shares_its_own_stack_and_forks(void **state)
{
	uint8_t *stack = map_at(NULL, 4 * MIB);
	pthread_attr_t attributes;
	pthread_t thread;
	sem_t done;

	sem_init(&done, 0, 0);
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, stack, 4 * MIB);
	assert_int_equal(pthread_create(&thread, &attributes, share_own_stack, &done), 0);
	/* A join waits on a futex in the descriptor, and such a wait does not follow a move. */
	sem_wait(&done);
	assert_int_equal(pthread_join(thread, NULL), 0);
	pthread_attr_destroy(&attributes);
	munmap(stack, 4 * MIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SHARE_TEST(wrong_ranges_are_refused_with_the_cause),
		SHARE_TEST(file_size_limit_is_an_error_that_changes_nothing),
		SHARE_TEST(short_registrations_stop_sharing_for_their_size_and_for_a_while),
		SHARE_TEST(loop_of_registrations_settles_on_not_sharing),
		SHARE_TEST(only_a_foreign_allocator_has_its_purges_blocked),
		SHARE_TEST(pinned_pages_move_neither_way),
		SHARE_TEST(buffers_leave_half_of_the_budget_to_windows),
		SHARE_TEST(stores_of_another_thread_are_not_lost),
		SHARE_TEST(pages_wait_to_move_back_until_no_store_can_be_lost),
		SHARE_TEST(pages_that_wait_are_private_to_a_child),
		SHARE_TEST(with_other_threads_each_policy_needs_its_guard),
		SHARE_TEST(thread_shares_its_own_stack_and_forks),
	};
	const struct CMUnitTest as_root[] = {
		SHARE_TEST(system_calls_of_another_thread_are_not_lost),
	};
	const struct CMUnitTest without_guard[] = {
		SHARE_TEST(pages_wait_to_move_back_until_no_store_can_be_lost),
		SHARE_TEST(with_other_threads_each_policy_needs_its_guard),
		SHARE_TEST(thread_shares_its_own_stack_and_forks),
	};

	return cmocka_run_group_tests(tests, start_helper, NULL) ||
	       (!geteuid() && cmocka_run_group_tests(as_root, NULL, NULL)) ||
	       cmocka_run_group_tests(without_guard, imitate_old_kernel, NULL);
}
