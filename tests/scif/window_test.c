/* Registering and unregistering, and what memory a window holds. */
#include <fcntl.h>
#include <sys/mman.h>

#include "scif/fixture.h"

#define CHOSEN ((off_t)1 << 62)
#define LARGEST_PAGE 65536

static off_t register_anywhere(scif_epd_t epd, uint8_t *pages, size_t count)
{
	return scif_register(epd, pages, count * PAGE, 0, READ_WRITE, 0);
}

static off_t register_at(scif_epd_t epd, uint8_t *pages, size_t count, off_t offset)
{
	return scif_register(epd, pages, count * PAGE, offset, READ_WRITE, SCIF_MAP_FIXED);
}

static bool peer_reads(scif_epd_t peer, off_t offset, size_t length, uint64_t seed)
{
	uint8_t *bytes = malloc(length);
	bool same =
		!scif_vreadfrom(peer, bytes, length, offset, 0) && is_filled(bytes, length, seed);

	free(bytes);
	return same;
}

static void peer_writes(scif_epd_t peer, off_t offset, size_t length, uint64_t seed)
{
	uint8_t *bytes = malloc(length);

	fill(bytes, length, seed);
	require(!scif_vwriteto(peer, bytes, length, offset, 0));
	free(bytes);
}

static void registering_fails_as_the_driver_did(void **state)
{
	scif_epd_t idle = scif_open(), orphan = orphan_new();
	struct pair pair = pair_new();
	uint8_t *pages = pages_new(4);

	expect_error(scif_register(idle, pages, PAGE, 0, READ_WRITE, SCIF_MAP_KERNEL), EINVAL);
	expect_error(scif_register(idle, pages, PAGE, 0, 4, 0), EINVAL);
	expect_error(register_anywhere(idle, pages, 0), EINVAL);
	expect_error(register_anywhere(idle, pages + 1, 1), EINVAL);
	expect_error(scif_register(idle, pages, PAGE + 1, 0, READ_WRITE, 0), EINVAL);
	expect_error(register_at(idle, pages, 1, 1), EINVAL);
	expect_error(register_at(idle, pages, 1, -PAGES(1)), EINVAL);
	expect_error(register_at(idle, pages, 2, INT64_MAX - PAGES(1) + 1), EINVAL);
	expect_error(register_anywhere(idle, pages, 1), ENOTCONN);
	expect_error(register_anywhere(orphan, pages, 1), ECONNRESET);

	assert_int_equal(register_at(pair.a, pages, 2, PAGES(2)), PAGES(2));
	expect_error(register_at(pair.a, pages, 2, PAGES(1)), EADDRINUSE);
	expect_error(register_at(pair.a, pages, 1, PAGES(3)), EADDRINUSE);
	expect_error(register_at(pair.a, pages, 1, CHOSEN), EADDRINUSE);
	assert_int_equal(register_at(pair.b, pages, 1, PAGES(2)), PAGES(2));

	mprotect(pages + PAGES(2), PAGE, PROT_READ);
	mprotect(pages + PAGES(3), PAGE, PROT_NONE);
	expect_error(register_anywhere(pair.a, pages + PAGES(2), 1), EFAULT);
	expect_error(scif_register(pair.a, pages, 4 * PAGE, 0, SCIF_PROT_READ, 0), EFAULT);
	expect_error(register_anywhere(pair.a, NULL, 1), EFAULT);
	assert_int_equal(scif_register(pair.a, pages + PAGES(2), PAGE, 0, SCIF_PROT_READ, 0),
			 CHOSEN);
	scif_close(idle);
	scif_close(orphan);
	pair_close(pair);
}

static void a_chosen_offset_is_the_first_gap(void **state)
{
	struct pair pair = pair_new();
	uint8_t *pages = pages_new(2);

	assert_int_equal(scif_register(pair.a, pages, PAGE, -7, 0, 0), CHOSEN);
	assert_int_equal(register_anywhere(pair.a, pages, 1), CHOSEN + PAGES(1));
	assert_int_equal(scif_unregister(pair.a, CHOSEN, PAGE), 0);
	assert_int_equal(register_anywhere(pair.a, pages, 2), CHOSEN + PAGES(2));
	assert_int_equal(register_anywhere(pair.a, pages, 1), CHOSEN);
	pair_close(pair);
}

static void unregistering_takes_whole_windows_or_nothing(void **state)
{
	struct pair pair = pair_new();
	scif_epd_t idle = scif_open();
	char byte;

	expect_error(scif_unregister(idle, 0, 0), EINVAL);
	expect_error(scif_unregister(idle, 1, PAGE), EINVAL);
	expect_error(scif_unregister(idle, 0, PAGE + 1), EINVAL);
	expect_error(scif_unregister(idle, INT64_MAX - PAGES(1) + 1, 2 * PAGE), EINVAL);
	expect_error(scif_unregister(idle, 0, PAGE), ENOTCONN);
	expect_error(scif_unregister(pair.a, 0, PAGE), ENXIO);

	window_new(pair.a, 0, 2, READ_WRITE);
	window_new(pair.a, 2, 2, READ_WRITE);
	window_new(pair.a, 5, 1, READ_WRITE);
	expect_error(scif_unregister(pair.a, -PAGES(1), 3 * PAGE), ENXIO);
	expect_error(scif_unregister(pair.a, 0, 3 * PAGE), ENXIO);
	expect_error(scif_unregister(pair.a, 0, 6 * PAGE), ENXIO);
	assert_int_equal(scif_vreadfrom(pair.b, &byte, 1, 0, 0), 0);
	assert_int_equal(scif_unregister(pair.a, PAGES(1), 3 * PAGE), 0);
	expect_error(scif_vreadfrom(pair.b, &byte, 1, 0, 0), ENXIO);
	expect_error(scif_vreadfrom(pair.b, &byte, 1, PAGES(3), 0), ENXIO);

	/* Programs unregister while the peer is closing. */
	scif_close(pair.b);
	assert_int_equal(events_soon(pair.a, 0), SCIF_POLLHUP);
	assert_int_equal(scif_unregister(pair.a, PAGES(5), PAGE), 0);
	expect_error(scif_unregister(pair.a, PAGES(5), PAGE), ECONNRESET);
	scif_close(pair.a);
	scif_close(idle);
}

static void expect_usable_as_window(uint8_t *pages, size_t length)
{
	struct pair pair = pair_new();

	fill(pages, length, 1);

	off_t offset = scif_register(pair.a, pages, length, 0, READ_WRITE, 0);

	assert_true(peer_reads(pair.b, offset, length, 1));
	peer_writes(pair.b, offset, length, 2);
	assert_true(is_filled(pages, length, 2));
	assert_int_equal(scif_unregister(pair.a, offset, length), 0);
	assert_true(is_filled(pages, length, 2));
	pair_close(pair);
}

static uint8_t *page_within(uint8_t *bytes)
{
	return bytes + -(uintptr_t)bytes % PAGE;
}

static void heap_stack_static_and_file_memory_all_qualify(void **state)
{
	static uint8_t in_data[2 * LARGEST_PAGE] = { 1 }, in_bss[2 * LARGEST_PAGE];
	uint8_t on_stack[2 * LARGEST_PAGE];
	uint8_t *on_heap = aligned_alloc(PAGE, 2 * PAGE);
	int file = open(".", O_TMPFILE | O_RDWR, 0600);

	expect_usable_as_window(on_heap, 2 * PAGE);
	expect_usable_as_window(page_within(on_stack), PAGE);
	expect_usable_as_window(page_within(in_data), PAGE);
	expect_usable_as_window(page_within(in_bss), PAGE);
	free(on_heap);

	assert_return_code(ftruncate(file, PAGES(1)), 0);
	expect_usable_as_window(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0),
				PAGE);

	uint8_t saved[100];

	assert_int_equal(read(file, saved, sizeof(saved)), sizeof(saved));
	assert_true(is_filled(saved, sizeof(saved), 2));
	close(file);
}

static void a_window_holds_the_pages_and_not_the_addresses(void **state)
{
	struct pair pair = pair_new();
	uint8_t *pages = window_new(pair.a, 0, 4, READ_WRITE);
	uint8_t *theirs = window_new(pair.b, 0, 4, READ_WRITE);

	fill(pages, 4 * PAGE, 1);
	assert_ptr_equal(mmap(pages, 4 * PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 pages);
	fill(pages, 4 * PAGE, 2);
	assert_true(peer_reads(pair.b, 0, 4 * PAGE, 1));
	peer_writes(pair.b, 0, 4 * PAGE, 3);
	assert_int_equal(scif_writeto(pair.a, 0, 4 * PAGE, 0, 0), 0);
	assert_true(is_filled(theirs, 4 * PAGE, 3));
	assert_int_equal(scif_unregister(pair.a, 0, 4 * PAGE), 0);
	assert_true(is_filled(pages, 4 * PAGE, 2));
	pair_close(pair);
}

/* As Open MPI registers each buffer with every peer. */
static void one_buffer_may_be_in_windows_of_many_endpoints(void **state)
{
	enum {
		PEERS = 12
	};
	uint8_t *pages = pages_new(3);
	struct pair pairs[PEERS];
	off_t offsets[PEERS];

	for (int i = 0; i < PEERS; i++) {
		pairs[i] = pair_new();
		offsets[i] = register_anywhere(pairs[i].a, pages, 3);
		assert_int_equal(register_at(pairs[i].a, pages + PAGE, 1, 0), 0);
	}
	for (int i = 0; i < PEERS; i++) {
		peer_writes(pairs[i].b, 0, PAGE, i);
		assert_true(is_filled(pages + PAGE, PAGE, i));
		assert_true(peer_reads(pairs[PEERS - 1].b, offsets[PEERS - 1] + PAGES(1), PAGE, i));
		assert_int_equal(scif_unregister(pairs[i].a, offsets[i], 3 * PAGE), 0);
		pair_close(pairs[i]);
	}
}

static void a_window_may_be_a_gibibyte(void **state)
{
	size_t count = ((size_t)1 << 30) / PAGE;
	struct pair pair = pair_new();
	uint8_t *pages = window_new(pair.a, 0, count, READ_WRITE);

	peer_writes(pair.b, PAGES(count - 1), PAGE, 1);
	assert_true(is_filled(pages + PAGES(count - 1), PAGE, 1));
	pair_close(pair);
	munmap(pages, count * PAGE);
}

static void an_offset_that_is_used_again_leads_to_the_new_window(void **state)
{
	struct pair pair = pair_new();
	uint8_t *old = window_new(pair.a, 0, 2, READ_WRITE);

	peer_writes(pair.b, 0, 2 * PAGE, 1);
	scif_unregister(pair.a, 0, 2 * PAGE);
	window_new(pair.a, 0, 1, SCIF_PROT_READ);
	expect_error(scif_vwriteto(pair.b, old, 1, 0, 0), EPERM);
	scif_unregister(pair.a, 0, PAGE);

	uint8_t *fresh = window_new(pair.a, 0, 3, READ_WRITE);

	peer_writes(pair.b, 0, 3 * PAGE, 2);
	assert_true(is_filled(fresh, 3 * PAGE, 2));
	assert_true(is_filled(old, 2 * PAGE, 1));
	pair_close(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(registering_fails_as_the_driver_did),
		cmocka_unit_test(a_chosen_offset_is_the_first_gap),
		cmocka_unit_test(unregistering_takes_whole_windows_or_nothing),
		cmocka_unit_test(heap_stack_static_and_file_memory_all_qualify),
		cmocka_unit_test(a_window_holds_the_pages_and_not_the_addresses),
		cmocka_unit_test(one_buffer_may_be_in_windows_of_many_endpoints),
		cmocka_unit_test(a_window_may_be_a_gibibyte),
		cmocka_unit_test(an_offset_that_is_used_again_leads_to_the_new_window),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
