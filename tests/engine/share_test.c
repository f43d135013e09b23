/* Moving pages into the page file and back. */
#include <malloc.h>

#include "engine/share_fixture.h"

static void assert_round_trip(enum rdmux_share_policy policy, uint8_t *start, size_t length)
{
	uint8_t byte = 0;

	memset(start, 1, length);

	struct rdmux_share *share = share_as(policy, start, length);
	const struct rdmux_share_run *last = &share->runs[share->run_count - 1];

	assert_true(all_are(start, length, 1));
	assert_true(all_are(share->alias, length, 1));
	memset(share->alias, 2, length);
	assert_true(all_are(start, length, 2));
	start[length - 1] = 3;
	assert_int_equal(pread(rdmux_share_file(), &byte, 1, last->file_offset + last->length - 1),
			 1);
	assert_int_equal(byte, 3);
	rdmux_share_release(share);
	assert_false(is_shared(start));
	assert_true(all_are(start, length - 1, 2));
	assert_int_equal(start[length - 1], 3);
}

static void allocated_memory_is_shared_without_privilege(void **state)
{
	/* glibc takes the first from the heap, and maps the second. */
	const size_t lengths[] = { 4 * PAGE, 2 * MIB };

	for (size_t i = 0; i < RDMUX_COUNT(lengths); i++) {
		uint8_t *start = memalign(PAGE, lengths[i]);

		assert_round_trip(RDMUX_SHARE_WINDOW, start, lengths[i]);
		free(start);
	}
}

static void static_memory_is_shared(void **state)
{
	static _Alignas(65536) uint8_t zeroed[65536];
	static _Alignas(65536) uint8_t initialised[2 * 65536] = { [65536] = 7 };
	struct rdmux_share *share = share_always(initialised + 65536, 65536);

	assert_int_equal(share->alias[0], 7);
	rdmux_share_release(share);
	assert_round_trip(RDMUX_SHARE_VOUCHED_WINDOW, zeroed, sizeof(zeroed));
	assert_round_trip(RDMUX_SHARE_VOUCHED_WINDOW, initialised, 65536);
}

static uint8_t *page_of(void *address)
{
	return (uint8_t *)address - (uintptr_t)address % PAGE;
}

__attribute__((noinline)) static uint8_t use_deep_stack(void)
{
	volatile uint8_t deep[2 * MIB];

	for (size_t i = sizeof(deep); i > 0; i -= 1024)
		deep[i - 1] = 9;
	return deep[1023];
}

static void stack_with_live_frames_is_shared_and_still_grows(void **state)
{
	uint8_t *frame = page_of(__builtin_frame_address(0));
	size_t below = (uintptr_t)frame - mapping_at(frame).start;
	struct rdmux_share *share = share_always(frame - below, below + PAGE);

	assert_true(is_shared(frame));
	assert_int_equal(use_deep_stack(), 9);
	rdmux_share_release(share);
	assert_false(is_shared(frame));
}

static void overlapping_shares_follow_a_model(void **state)
{
	enum {
		PAGES = 48,
		SHARES = 8
	};
	uint8_t *start = map_filled(PAGES * PAGE, 0);
	struct rdmux_share *shares[SHARES] = { 0 };
	size_t firsts[SHARES] = { 0 };
	unsigned references[PAGES] = { 0 };
	uint8_t values[PAGES] = { 0 };
	unsigned seed = 1;

	for (unsigned step = 0; step < 150 + SHARES; step++) {
		size_t i = step < 150 ? (size_t)rand_r(&seed) % SHARES : step - 150;
		size_t used = 0;

		if (shares[i]) {
			for (size_t page = 0; page < shares[i]->length / PAGE; page++) {
				shares[i]->alias[page * PAGE] = ++values[firsts[i] + page];
				references[firsts[i] + page]--;
			}
			rdmux_share_release(shares[i]);
			shares[i] = NULL;
		} else if (step < 150) {
			firsts[i] = (size_t)rand_r(&seed) % PAGES;

			size_t count = 1 + (size_t)rand_r(&seed) % (PAGES - firsts[i]);

			shares[i] = share_always(start + firsts[i] * PAGE, count * PAGE);
			while (count--)
				references[firsts[i] + count]++;
		}
		for (size_t page = 0; page < PAGES; page++) {
			assert_int_equal(start[page * PAGE], values[page]);
			used += references[page] ? PAGE : 0;
		}
		assert_int_equal(file_bytes(), used);
		assert_int_equal(is_shared(start + step % PAGES * PAGE),
				 references[step % PAGES] > 0);
	}
	munmap(start, PAGES * PAGE);
}

static void reused_addresses_are_not_taken_for_the_shared_pages(void **state)
{
	uint8_t *start = map_filled(3 * PAGE, 1);
	struct rdmux_share *old = share_always(start, 3 * PAGE);

	memset(map_at(start + PAGE, PAGE), 2, PAGE);

	struct rdmux_share *new = share_always(start, 2 * PAGE);

	assert_true(all_are(old->alias, 3 * PAGE, 1));
	assert_true(all_are(new->alias + PAGE, PAGE, 2));
	new->alias[0] = 3;
	assert_int_equal(old->alias[0], 3);
	rdmux_share_release(new);
	rdmux_share_release(old);
	assert_int_equal(start[0], 3);
	assert_true(all_are(start + PAGE, PAGE, 2));
	assert_true(all_are(start + 2 * PAGE, PAGE, 1));
	munmap(start, 3 * PAGE);
}

static void unmapped_range_stays_unmapped_and_a_view_stays_shared(void **state)
{
	uint8_t *start = map_filled(MIB, 1);
	struct rdmux_share *share = share_always(start, MIB);
	size_t offset = share->runs[0].file_offset;
	uint8_t *view = mmap(NULL, offset + MIB, PROT_READ, MAP_SHARED, rdmux_share_file(), 0);

	munmap(start, MIB);
	assert_true(all_are(share->alias, MIB, 1));
	rdmux_share_release(share);
	assert_int_equal(rdmux_mappings_check(start, 1, false), -EFAULT);
	assert_true(is_shared(view + offset));
	munmap(view, offset + MIB);
}

static void range_grown_by_mremap_keeps_its_bytes_and_spares_its_neighbour(void **state)
{
	uint8_t *start = map_filled(2 * PAGE, 1);
	struct rdmux_share *share = share_always(start, PAGE);
	struct rdmux_share *neighbour = share_always(start + PAGE, PAGE);
	uint8_t *grown = mremap(start, PAGE, MIB, MREMAP_MAYMOVE | MREMAP_FIXED, map_at(NULL, MIB));

	memset(grown + PAGE, 2, MIB - PAGE);
	assert_true(all_are(neighbour->alias, PAGE, 1));
	assert_refused(RDMUX_SHARE_VOUCHED_WINDOW, grown, MIB, -ENOTSUP, "mremap");
	rdmux_share_release(share);
	rdmux_share_release(neighbour);
	rdmux_share_collect();
	assert_false(is_shared(grown));
	assert_true(all_are(grown, PAGE, 1));
	assert_true(all_are(grown + PAGE, MIB - PAGE, 2));
	munmap(grown, MIB);
	munmap(start + PAGE, PAGE);
}

static void lowest_free_offset_is_used_first(void **state)
{
	uint8_t *start = map_filled(3 * PAGE, 1);
	struct rdmux_share *first = share_always(start, PAGE);
	struct rdmux_share *second = share_always(start + PAGE, PAGE);
	uint64_t lowest = first->runs[0].file_offset;

	rdmux_share_release(first);
	first = share_always(start + 2 * PAGE, PAGE);
	assert_int_equal(first->runs[0].file_offset, lowest);
	assert_true(second->runs[0].file_offset > lowest);
	rdmux_share_release(first);
	rdmux_share_release(second);
	munmap(start, 3 * PAGE);
}

static void mapping_is_whole_again_afterwards(void **state)
{
	for (int touched = 0; touched < 2; touched++) {
		uint8_t *start = touched ? map_filled(MIB, 1) : map_at(NULL, MIB);

		/* A mapping with other flags would not join these. */
		assert_int_equal(madvise(start, MIB, MADV_DONTDUMP), 0);

		struct rdmux_share *outer = share_always(start + PAGE, 8 * PAGE);
		struct rdmux_share *inner = share_always(start + 3 * PAGE, PAGE);

		rdmux_share_release(outer);
		rdmux_share_release(inner);
		assert_true(mapping_at(start).end >= (uintptr_t)start + MIB);
		munmap(start, MIB);
	}
}

/* Otherwise realloc would grow the mapping over the next pages of the file, which are another's. */
static void shared_range_cannot_be_grown_by_mremap(void **state)
{
	uint8_t *start = map_filled(4 * PAGE, 1);
	struct rdmux_share *share = share_always(start, 2 * PAGE);
	struct rdmux_share *neighbour = share_always(start + 2 * PAGE, 2 * PAGE);

	assert_ptr_equal(mremap(start, 2 * PAGE, 8 * MIB, MREMAP_MAYMOVE), MAP_FAILED);
	rdmux_share_release(share);
	rdmux_share_release(neighbour);
	assert_true(all_are(start, 4 * PAGE, 1));
	munmap(start, 4 * PAGE);
}

static void advice_outlasts_both_moves_and_a_fork(void **state)
{
	uint8_t *absent = map_filled(4 * PAGE, 1), *wiped = absent + 2 * PAGE;

	assert_int_equal(madvise(absent, 2 * PAGE, MADV_DONTFORK), 0);
	assert_int_equal(madvise(wiped, 2 * PAGE, MADV_WIPEONFORK), 0);

	struct rdmux_share *share = share_always(absent, 4 * PAGE);

	for (int round = 0; round < 2; round++) {
		pid_t child = fork();

		if (!child)
			_exit(!rdmux_mappings_have_holes(absent, PAGE) ||
			      !all_are(wiped, 2 * PAGE, 0));
		assert_child_succeeds(child);
		assert_true(all_are(absent, 4 * PAGE, 1));
		if (!round)
			rdmux_share_release(share);
	}
	munmap(absent, 4 * PAGE);
}

static bool is_locked(uint8_t *page)
{
	return msync(page, PAGE, MS_INVALIDATE) && errno == EBUSY;
}

static void locks_and_protection_are_kept(void **state)
{
	uint8_t *start = map_filled(3 * PAGE, 1);

	/* Sanitizers make the C library's mlock do nothing. */
	assert_int_equal(syscall(SYS_mlock, start, 3 * PAGE), 0);
	assert_int_equal(mprotect(start, 3 * PAGE, PROT_READ), 0);

	struct rdmux_share *share = share_always(start + PAGE, PAGE);

	assert_true(is_locked(start) && is_locked(start + PAGE));
	assert_int_equal(mapping_at(start + PAGE).protection, PROT_READ);
	rdmux_share_release(share);
	assert_true(is_locked(start) && is_locked(start + PAGE));
	assert_int_equal(mapping_at(start + PAGE).protection, PROT_READ);
	assert_true(all_are(start, 3 * PAGE, 1));
	munmap(start, 3 * PAGE);
}

static void untouched_pages_stay_untouched(void **state)
{
	const size_t length = 1024 * MIB;
	uint8_t *start = map_at(NULL, length);
	unsigned char resident = 1;

	madvise(start, length, MADV_NOHUGEPAGE);
	start[length / 2] = 1;

	struct rdmux_share *share = share_always(start, length);

	share->alias[length - 1] = 2;
	assert_in_range(file_bytes(), 2 * PAGE, 8 * MIB);
	rdmux_share_release(share);
	assert_int_equal(mincore(start + length / 4, PAGE, &resident), 0);
	assert_int_equal(resident & 1, 0);
	assert_int_equal(start[length / 2], 1);
	assert_int_equal(start[length - 1], 2);
	munmap(start, length);
}

static void held_pages_stay_until_their_last_mapping_goes(void **state)
{
	uint8_t *start = map_filled(2 * PAGE, 1);
	struct rdmux_share *share = share_always(start, PAGE);
	uint64_t offset = share->runs[0].file_offset;

	share->lent = true;
	assert_false(rdmux_share_is_held(share));

	int hold = rdmux_share_hold(rdmux_share_file(), offset, PAGE);
	uint8_t *peer = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, hold, (off_t)offset);

	close(hold);
	assert_true(rdmux_share_is_held(share));
	rdmux_share_release(share);
	share = share_always(start + PAGE, PAGE);
	assert_int_not_equal(share->runs[0].file_offset, offset);
	rdmux_share_release(share);
	peer[0] = 2;
	assert_int_equal(start[0], 2);
	munmap(peer, PAGE);
	rdmux_share_collect();
	assert_false(is_shared(start));
	assert_int_equal(start[0], 2);
	munmap(start, 2 * PAGE);
}

static void check_finds_holes_and_missing_rights(void **state)
{
	uint8_t *start = map_at(NULL, 5 * PAGE);

	mprotect(start + PAGE, PAGE, PROT_READ);
	mprotect(start + 4 * PAGE, PAGE, PROT_NONE);
	munmap(start + 2 * PAGE, PAGE);
	assert_int_equal(rdmux_mappings_check(start + 1, PAGE - 1, true), 0);
	assert_int_equal(rdmux_mappings_check(start + 1, PAGE, true), -EFAULT);
	assert_int_equal(rdmux_mappings_check(start, 2 * PAGE, false), 0);
	assert_int_equal(rdmux_mappings_check(start, 4 * PAGE, false), -EFAULT);
	assert_int_equal(rdmux_mappings_check(start + 4 * PAGE, 1, false), -EFAULT);
	assert_int_equal(rdmux_mappings_check(start, SIZE_MAX, false), -EFAULT);
	assert_int_equal(rdmux_mappings_check(NULL, 0, true), 0);
	munmap(start, 2 * PAGE);
	munmap(start + 3 * PAGE, 2 * PAGE);
}

static void child_has_the_bytes_of_the_moment_of_the_fork(void **state)
{
	uint8_t *start = map_filled(MIB, 1);
	struct rdmux_share *share = share_always(start, MIB);
	pid_t child = fork();

	if (!child) {
		bool right = all_are(start, MIB, 1) && !share->alias && !rdmux_share_start() &&
			     !file_bytes();
		struct rdmux_share *own = share_always(start, PAGE);

		rdmux_share_release(share);
		memset(start, 3, MIB);
		_exit(!right || !all_are(own->alias, PAGE, 3));
	}
	memset(share->alias, 2, MIB);
	assert_child_succeeds(child);
	assert_true(all_are(start, MIB, 2));
	rdmux_share_release(share);
	munmap(start, MIB);
}

__attribute__((noinline, no_sanitize("address"))) static void
fork_returns_through_shared_frames(void **state)
{
	volatile uint8_t marks[2] = { 1, 1 };
	uint8_t *start = page_of((void *)marks) - 4 * PAGE;
	struct rdmux_share *share = share_always(start, 6 * PAGE);
	volatile uint8_t *alias = share->alias + (marks - start);
	pid_t child = fork();

	if (!child)
		_exit(marks[0]++ != 1);
	assert_child_succeeds(child);
	assert_int_equal(marks[0], 1);

	/* A peer writes one byte while the program, on its private pages, writes the next. */
	rdmux_share_fork_prepare();
	alias[0] = 2;
	marks[1] = 3;
	rdmux_share_fork_parent();
	assert_true(marks[0] == 2 && alias[1] == 3);
	assert_true(is_shared(start));
	rdmux_share_release(share);
}

static _Alignas(65536) uint8_t counted_by_handler[65536];

static void count_in_child(void)
{
	counted_by_handler[0]++;
}

static __attribute__((constructor(101))) void come_before_the_engine(void)
{
	pthread_atfork(NULL, NULL, count_in_child);
}

static void earlier_fork_handler_finds_the_programs_variables(void **state)
{
	struct rdmux_share *share = share_always(counted_by_handler, sizeof(counted_by_handler));
	pid_t child = fork();

	if (!child)
		_exit(counted_by_handler[0] != 1);
	assert_child_succeeds(child);
	share->alias[1] = 2;
	assert_true(counted_by_handler[0] == 0 && counted_by_handler[1] == 2);
	rdmux_share_release(share);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SHARE_TEST(allocated_memory_is_shared_without_privilege),
		SHARE_TEST(static_memory_is_shared),
		SHARE_TEST(stack_with_live_frames_is_shared_and_still_grows),
		SHARE_TEST(overlapping_shares_follow_a_model),
		SHARE_TEST(reused_addresses_are_not_taken_for_the_shared_pages),
		SHARE_TEST(unmapped_range_stays_unmapped_and_a_view_stays_shared),
		SHARE_TEST(range_grown_by_mremap_keeps_its_bytes_and_spares_its_neighbour),
		SHARE_TEST(shared_range_cannot_be_grown_by_mremap),
		SHARE_TEST(advice_outlasts_both_moves_and_a_fork),
		SHARE_TEST(lowest_free_offset_is_used_first),
		SHARE_TEST(mapping_is_whole_again_afterwards),
		SHARE_TEST(locks_and_protection_are_kept),
		SHARE_TEST(untouched_pages_stay_untouched),
		SHARE_TEST(held_pages_stay_until_their_last_mapping_goes),
		SHARE_TEST(check_finds_holes_and_missing_rights),
		SHARE_TEST(child_has_the_bytes_of_the_moment_of_the_fork),
		SHARE_TEST(fork_returns_through_shared_frames),
		SHARE_TEST(earlier_fork_handler_finds_the_programs_variables),
	};

	return cmocka_run_group_tests(tests, start_helper, NULL) ||
	       cmocka_run_group_tests(tests, imitate_old_kernel, NULL);
}
