/* scif_mmap. */
#include <stdatomic.h>
#include <sys/mman.h>

#include "scif/fixture.h"

static uint8_t *map(scif_epd_t epd, size_t first, size_t count)
{
	uint8_t *mapping = scif_mmap(NULL, count * PAGE, READ_WRITE, 0, epd, PAGES(first));

	require(mapping != SCIF_MMAP_FAILED);
	return mapping;
}

static void mapping_fails_as_the_driver_did(void **state)
{
	scif_epd_t idle = scif_open(), orphan = orphan_new();
	struct pair pair = pair_new();
	uint8_t *pages = pages_new(3);

	expect_error(scif_mmap(NULL, 0, READ_WRITE, 0, idle, 0), EINVAL);
	expect_error(scif_mmap(NULL, PAGE, READ_WRITE, 0, idle, 1), EINVAL);
	expect_error(scif_mmap(pages + 1, PAGE, READ_WRITE, SCIF_MAP_FIXED, idle, 0), EINVAL);
	expect_error(scif_mmap(NULL, PAGE, READ_WRITE, 0, idle, 0), ENOTCONN);
	expect_error(scif_mmap(NULL, PAGE, READ_WRITE, 0, orphan, 0), ECONNRESET);
	expect_error(scif_mmap(NULL, PAGE, READ_WRITE, 0, pair.a, 0), ENXIO);

	window_new(pair.b, 0, 1, READ_WRITE);
	window_new(pair.b, 1, 1, SCIF_PROT_READ);
	fill(pages, 3 * PAGE, 1);
	expect_error(scif_mmap(pages, 2 * PAGE + 1, SCIF_PROT_READ, SCIF_MAP_FIXED, pair.a, 0),
		     ENXIO);
	expect_error(scif_mmap(pages, 2 * PAGE, READ_WRITE, SCIF_MAP_FIXED, pair.a, 0), EPERM);
	expect_error(scif_mmap(NULL, PAGE, READ_WRITE, 0, pair.a, -PAGES(1)), ENXIO);
	assert_true(is_filled(pages, 3 * PAGE, 1));
	assert_ptr_equal(scif_mmap(pages, PAGE + 1, SCIF_PROT_READ, SCIF_MAP_FIXED, pair.a, 0),
			 pages);
	assert_int_equal(pages[2 * PAGE - 1], 0);
	expect_error(scif_munmap(pages + 1, PAGE), EINVAL);
	expect_error(scif_munmap(pages, 0), EINVAL);
	assert_int_equal(scif_munmap(pages, 3 * PAGE), 0);

	pages = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_int_equal(scif_register(pair.b, pages, PAGE, PAGES(9), READ_WRITE, SCIF_MAP_FIXED),
			 PAGES(9));
	expect_error(scif_mmap(NULL, PAGE, READ_WRITE, 0, pair.a, PAGES(9)), EOPNOTSUPP);
	scif_close(idle);
	scif_close(orphan);
	pair_close(pair);
}

static void a_mapping_may_span_parts_of_adjacent_windows(void **state)
{
	struct pair pair = pair_new();
	uint8_t *second = window_new(pair.b, 2, 2, READ_WRITE);
	uint8_t *first = window_new(pair.b, 0, 2, READ_WRITE);
	uint8_t *mapping = map(pair.a, 1, 2);

	fill(first + PAGE, PAGE, 1);
	fill(mapping + PAGE, PAGE, 2);
	assert_true(is_filled(mapping, PAGE, 1));
	assert_true(is_filled(second, PAGE, 2));
	scif_munmap(mapping, 2 * PAGE);
	pair_close(pair);
}

static void a_window_over_pages_that_were_shared_apart_maps_whole(void **state)
{
	struct pair pair = pair_new();
	uint8_t *pages = pages_new(5);

	fill(pages, 5 * PAGE, 1);
	assert_true(scif_register(pair.b, pages + PAGES(3), PAGE, 0, READ_WRITE, 0) > 0);
	assert_true(scif_register(pair.b, pages + PAGES(1), PAGE, 0, READ_WRITE, 0) > 0);
	assert_int_equal(scif_register(pair.b, pages, 5 * PAGE, 0, READ_WRITE, SCIF_MAP_FIXED), 0);

	uint8_t *mapping = map(pair.a, 0, 5);

	assert_true(is_filled(mapping, 5 * PAGE, 1));
	fill(mapping, 5 * PAGE, 2);
	assert_true(is_filled(pages, 5 * PAGE, 2));
	scif_munmap(mapping, 5 * PAGE);
	pair_close(pair);
}

static void a_mapping_outlives_unregistration_and_keeps_the_offsets(void **state)
{
	struct pair pair = pair_new();
	uint8_t *pages = window_new(pair.b, 0, 2, READ_WRITE), *other = pages_new(1);
	uint8_t *mapping = map(pair.a, 0, 2);

	assert_int_equal(scif_unregister(pair.b, 0, 2 * PAGE), 0);
	fill(mapping, 2 * PAGE, 1);
	assert_true(is_filled(pages, 2 * PAGE, 1));
	expect_error(scif_vwriteto(pair.a, other, 1, 0, 0), ENXIO);
	expect_error(scif_register(pair.b, other, PAGE, 0, READ_WRITE, SCIF_MAP_FIXED), EADDRINUSE);
	munmap(mapping, 2 * PAGE);
	assert_int_equal(scif_register(pair.b, other, PAGE, 0, READ_WRITE, SCIF_MAP_FIXED), 0);
	assert_true(is_filled(pages, 2 * PAGE, 1));
	pair_close(pair);
}

static void a_mapping_outlives_both_endpoints(void **state)
{
	struct pair pair = pair_new();
	uint8_t *pages = window_new(pair.b, 0, 1, READ_WRITE);
	uint8_t *mapping = map(pair.a, 0, 1);

	pair_close(pair);
	fill(pages, PAGE, 1);
	assert_true(is_filled(mapping, PAGE, 1));
	scif_munmap(mapping, PAGE);
}

static void the_peers_window_may_be_mapped_on_top_of_our_own(void **state)
{
	struct pair pair = pair_new();
	uint8_t *ours = window_new(pair.a, 0, 1, READ_WRITE), *copy = pages_new(1);

	fill(ours, PAGE, 1);
	fill(window_new(pair.b, 0, 1, READ_WRITE), PAGE, 2);
	assert_ptr_equal(scif_mmap(ours, PAGE, READ_WRITE, SCIF_MAP_FIXED, pair.a, 0), ours);
	assert_true(is_filled(ours, PAGE, 2));
	assert_int_equal(scif_vreadfrom(pair.b, copy, PAGE, 0, 0), 0);
	assert_true(is_filled(copy, PAGE, 1));
	pair_close(pair);
	assert_true(is_filled(ours, PAGE, 2));
	scif_munmap(ours, PAGE);
}

static void count_along(_Atomic uint64_t *word, uint64_t first)
{
	for (uint64_t next = first; next < 100; next += 2) {
		while (*word != next)
			usleep(50);
		*word = next + 1;
	}
}

static void play_in_stack_memory(scif_epd_t epd)
{
	uint8_t bytes[2 * 65536] = { 0 }, *page = bytes + -(uintptr_t)bytes % PAGE;

	require(!scif_register(epd, page, PAGE, 0, READ_WRITE, SCIF_MAP_FIXED));
	send_word(epd, 0);
	count_along((_Atomic uint64_t *)page, 1);
	_exit(EXIT_SUCCESS);
}

static uint8_t *inherited;

static void expect_no_mapping(scif_epd_t epd)
{
	require(msync(inherited, PAGE, MS_ASYNC) && errno == ENOMEM);
}

static void two_processes_share_the_memory_and_it_outlives_its_owner(void **state)
{
	struct pair pair = pair_new();
	pid_t child = child_new(play_in_stack_memory, pair.b);

	scif_close(pair.b);
	receive_word(pair.a);
	inherited = map(pair.a, 0, 1);
	count_along((_Atomic uint64_t *)inherited, 0);
	expect_success(child);
	assert_int_equal(events_soon(pair.a, 0), SCIF_POLLHUP);
	scif_close(pair.a);
	assert_int_equal(*(_Atomic uint64_t *)inherited, 100);
	expect_success(child_new(expect_no_mapping, -1));
}

static void windows_on_pages_that_are_shared_already_use_up_nothing(void **state)
{
	enum {
		WINDOWS = 10000
	};
	struct pair pair = pair_new();
	uint8_t *page = pages_new(1);

	for (size_t i = 0; i < WINDOWS; i++)
		assert_int_equal(
			scif_register(pair.b, page, PAGE, PAGES(i), READ_WRITE, SCIF_MAP_FIXED),
			PAGES(i));
	fill(window_new(pair.b, WINDOWS, 1, READ_WRITE), PAGE, 1);
	fill(page, PAGE, 2);

	uint8_t *mapping = map(pair.a, WINDOWS - 1, 2);

	assert_true(is_filled(mapping, PAGE, 2) && is_filled(mapping + PAGE, PAGE, 1));
	scif_munmap(mapping, 2 * PAGE);
	pair_close(pair);
}

static int receive_a_word(scif_epd_t epd)
{
	return (int)receive_word(epd);
}

static void among_threads_copies_work_and_a_mapping_needs_the_users_word(void **state)
{
	struct pair pair = pair_new();
	struct background thread;
	uint8_t *copy = pages_new(1);

	background_start(&thread, receive_a_word, pair.b);
	fill(window_new(pair.b, 0, 1, READ_WRITE), PAGE, 1);
	assert_int_equal(scif_vreadfrom(pair.a, copy, PAGE, 0, SCIF_RMA_SYNC), 0);
	assert_true(is_filled(copy, PAGE, 1));
	if (variant_is("map"))
		assert_true(is_filled(map(pair.a, 0, 1), PAGE, 1));
	else
		expect_error(scif_mmap(NULL, PAGE, READ_WRITE, 0, pair.a, 0), EOPNOTSUPP);
	send_word(pair.a, 0);
	background_finish(&thread);
	pair_close(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(mapping_fails_as_the_driver_did),
		cmocka_unit_test(a_mapping_may_span_parts_of_adjacent_windows),
		cmocka_unit_test(a_window_over_pages_that_were_shared_apart_maps_whole),
		cmocka_unit_test(a_mapping_outlives_unregistration_and_keeps_the_offsets),
		cmocka_unit_test(a_mapping_outlives_both_endpoints),
		cmocka_unit_test(the_peers_window_may_be_mapped_on_top_of_our_own),
		cmocka_unit_test(two_processes_share_the_memory_and_it_outlives_its_owner),
		cmocka_unit_test(windows_on_pages_that_are_shared_already_use_up_nothing),
		cmocka_unit_test(among_threads_copies_work_and_a_mapping_needs_the_users_word),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
