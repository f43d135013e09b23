/* Copies, fences and signals. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "init/statistics.h"
#include "proto/counters.h"
#include "scif/fixture.h"

#define SELF SCIF_FENCE_INIT_SELF
#define PEER SCIF_FENCE_INIT_PEER
#define LOCAL SCIF_SIGNAL_LOCAL
#define REMOTE SCIF_SIGNAL_REMOTE

#define SPACE_PAGES 24
#define ROUNDS 20
#define MESSAGE_PAGES 40

static void copies_fail_as_the_driver_did(void **state)
{
	scif_epd_t idle = scif_open(), orphan = orphan_new();
	struct pair pair = pair_new();
	uint8_t *pages = pages_new(2);

	expect_error(scif_writeto(idle, 0, 0, 0, 0x10), ENOTCONN);
	expect_error(scif_readfrom(orphan, 0, 0, 0, 0), ECONNRESET);
	expect_error(scif_vwriteto(pair.a, pages, 1, 0, 0), ENXIO);
	for (int side = 0; side < 2; side++) {
		window_new(side ? pair.a : pair.b, 0, 1, READ_WRITE);
		window_new(side ? pair.a : pair.b, 1, 1, SCIF_PROT_READ);
		window_new(side ? pair.a : pair.b, 2, 1, SCIF_PROT_WRITE);
	}
	expect_error(scif_writeto(pair.a, 0, 1, 0, 0x10), EINVAL);
	assert_int_equal(scif_writeto(pair.a, 0, 1, 0, 0x10 | SCIF_RMA_SYNC), 0);
	expect_error(scif_writeto(pair.a, 0, 0, 0, 0), EINVAL);
	expect_error(scif_writeto(pair.a, 0, 2, INT64_MAX, 0), EINVAL);
	expect_error(scif_readfrom(pair.a, 0, SIZE_MAX, 0, 0), EINVAL);

	mprotect(pages + PAGE, PAGE, PROT_READ);
	expect_error(scif_vwriteto(pair.a, NULL, 1, PAGES(9), 0), EFAULT);
	expect_error(scif_vreadfrom(pair.a, pages + PAGE - 1, 2, 0, 0), EFAULT);
	assert_int_equal(scif_vwriteto(pair.a, pages + PAGE - 1, 2, 0, 0), 0);

	expect_error(scif_writeto(pair.a, 0, 2, PAGES(3) - 1, 0), ENXIO);
	expect_error(scif_writeto(pair.a, 0, 2, -1, 0), ENXIO);
	expect_error(scif_readfrom(pair.a, -1, 2, 0, 0), ENXIO);
	expect_error(scif_writeto(pair.a, PAGES(3), 1, PAGES(1), 0), ENXIO);
	expect_error(scif_writeto(pair.a, 0, 1, PAGES(1), 0), EPERM);
	expect_error(scif_writeto(pair.a, PAGES(2), 1, 0, 0), EPERM);
	expect_error(scif_readfrom(pair.a, 0, 1, PAGES(2), 0), EPERM);
	expect_error(scif_readfrom(pair.a, PAGES(1), 1, 0, 0), EPERM);
	assert_int_equal(scif_writeto(pair.a, PAGES(1), PAGE, PAGES(2), 0), 0);

	scif_close(pair.b);
	poll(&(struct pollfd){ .fd = pair.a, .events = POLLRDHUP }, 1, PATIENCE_MS);
	expect_error(scif_writeto(pair.a, 0, 1, 0, 0), ECONNRESET);
	scif_close(pair.a);
	scif_close(idle);
	scif_close(orphan);
}

static void a_refused_copy_copies_nothing(void **state)
{
	struct pair pair = pair_new();
	uint8_t *ours = window_new(pair.a, 0, 2, READ_WRITE);
	uint8_t *first = window_new(pair.b, 0, 1, READ_WRITE);

	window_new(pair.b, 1, 1, READ_WRITE);
	assert_int_equal(scif_writeto(pair.a, 0, 2 * PAGE, 0, 0), 0);
	fill(first, PAGE, 1);
	fill(ours, 2 * PAGE, 2);
	scif_unregister(pair.b, PAGES(1), PAGE);
	expect_error(scif_writeto(pair.a, 0, 2 * PAGE, 0, 0), ENXIO);
	window_new(pair.b, 1, 1, SCIF_PROT_READ);
	expect_error(scif_writeto(pair.a, 0, 2 * PAGE, 0, 0), EPERM);
	assert_true(is_filled(first, PAGE, 1));
	pair_close(pair);
}

/* Adjacent windows of random lengths, whose memory is not adjacent, and what they should hold. */
struct space {
	uint8_t *pages[SPACE_PAGES];
	uint8_t *model;
};

static struct space space_new(scif_epd_t epd, uint64_t seed)
{
	struct space space = { .model = pages_new(SPACE_PAGES) };

	fill(space.model, PAGES(SPACE_PAGES), seed);
	for (size_t first = 0; first < SPACE_PAGES;) {
		size_t count = 1 + next_random(&seed) % 5;

		count = count < SPACE_PAGES - first ? count : SPACE_PAGES - first;

		uint8_t *pages = window_new(epd, first, count, READ_WRITE);

		memcpy(pages, space.model + PAGES(first), count * PAGE);
		for (size_t i = 0; i < count; i++)
			space.pages[first++] = pages + PAGES(i);
	}
	return space;
}

static void expect_as_modelled(const struct space *space)
{
	for (size_t i = 0; i < SPACE_PAGES; i++)
		assert_false(memcmp(space->pages[i], space->model + PAGES(i), PAGE));
}

static void random_copies_across_windows_match_a_model(void **state)
{
	struct pair pair = pair_new();
	struct space ours = space_new(pair.a, 1), theirs = space_new(pair.b, 2);
	uint8_t *plain = pages_new(SPACE_PAGES);
	uint64_t seed = 3;

	for (int step = 0; step < 300; step++) {
		size_t most = PAGES(SPACE_PAGES) >> next_random(&seed) % 14;
		size_t length = 1 + next_random(&seed) % most;
		off_t local = next_random(&seed) % (PAGES(SPACE_PAGES) - length + 1);
		off_t remote = next_random(&seed) % (PAGES(SPACE_PAGES) - length + 1);
		int flags = next_random(&seed) % 16;

		switch (next_random(&seed) % 4) {
		case 0:
			assert_int_equal(scif_writeto(pair.a, local, length, remote, flags), 0);
			memcpy(theirs.model + remote, ours.model + local, length);
			break;
		case 1:
			assert_int_equal(scif_readfrom(pair.a, local, length, remote, flags), 0);
			memcpy(ours.model + local, theirs.model + remote, length);
			break;
		case 2:
			fill(plain + local, length, step);
			assert_int_equal(
				scif_vwriteto(pair.a, plain + local, length, remote, flags), 0);
			memcpy(theirs.model + remote, plain + local, length);
			break;
		default:
			assert_int_equal(
				scif_vreadfrom(pair.a, plain + local, length, remote, flags), 0);
			assert_false(memcmp(plain + local, theirs.model + remote, length));
		}
		expect_as_modelled(&ours);
		expect_as_modelled(&theirs);
	}
	pair_close(pair);
}

static void fences_and_signals_fail_as_the_driver_did(void **state)
{
	scif_epd_t idle = scif_open(), orphan = orphan_new();
	struct pair pair = pair_new();
	uint8_t *ours = window_new(pair.a, 0, 1, READ_WRITE);
	int mark = 0;

	expect_error(scif_fence_mark(idle, 0, &mark), ENOTCONN);
	expect_error(scif_fence_wait(orphan, 0), ECONNRESET);
	expect_error(scif_fence_signal(idle, 0, 0, 0, 0, 0), ENOTCONN);
	expect_error(scif_fence_mark(pair.a, 0, &mark), EINVAL);
	expect_error(scif_fence_mark(pair.a, SELF | PEER, &mark), EINVAL);
	expect_error(scif_fence_mark(pair.a, SELF | SCIF_FENCE_RAS_SELF, &mark), EINVAL);
	expect_error(scif_fence_mark(pair.a, SELF, NULL), EFAULT);
	assert_int_equal(scif_fence_mark(pair.a, PEER, &mark), 0);
	assert_int_equal(scif_fence_wait(pair.a, mark), 0);
	expect_error(scif_fence_wait(pair.a, mark + 1), EINVAL);

	window_new(pair.a, 1, 1, SCIF_PROT_READ);
	window_new(pair.b, 0, 1, READ_WRITE);
	window_new(pair.b, 1, 1, READ_WRITE);
	window_new(pair.b, 2, 1, SCIF_PROT_READ);
	expect_error(scif_fence_signal(pair.a, 0, 1, 0, 1, SELF), EINVAL);
	expect_error(scif_fence_signal(pair.a, 0, 1, 0, 1, LOCAL), EINVAL);
	expect_error(scif_fence_signal(pair.a, 0, 1, 0, 1, SELF | PEER | LOCAL), EINVAL);
	expect_error(scif_fence_signal(pair.a, 0, 1, 0, 1, SELF | LOCAL | 0x40), EINVAL);
	expect_error(scif_fence_signal(pair.a, 0, 1, 2, 1, SELF | LOCAL | REMOTE), EINVAL);
	expect_error(scif_fence_signal(pair.a, PAGES(1) - 4, 1, 0, 1, SELF | LOCAL), ENXIO);
	expect_error(scif_fence_signal(pair.a, 0, 1, PAGES(1) - 4, 1, SELF | REMOTE), ENXIO);
	expect_error(scif_fence_signal(pair.a, PAGES(1), 1, 0, 1, SELF | LOCAL), EPERM);
	expect_error(scif_fence_signal(pair.a, 0, 1, PAGES(2), 1, PEER | REMOTE), ENXIO);
	assert_int_equal(ours[0], 0);
	expect_error(scif_fence_signal(pair.a, 0, UINT64_MAX, PAGES(2), 1, SELF | LOCAL | REMOTE),
		     EPERM);
	assert_int_equal(ours[0], 0xff);
	scif_close(idle);
	scif_close(orphan);
	pair_close(pair);
}

static void a_signal_stores_eight_bytes_at_a_multiple_of_four(void **state)
{
	const uint64_t here = 0x0102030405060708, there = 0x1112131415161718;
	struct pair pair = pair_new();
	uint8_t *ours = window_new(pair.a, 0, 1, READ_WRITE);
	uint8_t *theirs = window_new(pair.b, 0, 1, SCIF_PROT_WRITE);

	assert_int_equal(scif_fence_signal(pair.a, 4, here, 12, there, SELF | LOCAL | REMOTE), 0);
	assert_memory_equal(ours + 4, &here, 8);
	assert_memory_equal(theirs + 12, &there, 8);
	assert_int_equal(scif_fence_signal(pair.a, -1, 0, 16, here, PEER | REMOTE), 0);
	assert_memory_equal(theirs + 16, &here, 8);
	assert_int_equal(ours[0] | ours[12] | theirs[11] | theirs[24], 0);
	pair_close(pair);
}

static void await_word(const uint8_t *place, uint64_t value)
{
	while (atomic_load((const _Atomic uint64_t *)place) != value)
		usleep(50);
}

/* Odd rounds are announced by a signal, and even ones by the last word of an ordered copy. */
static void check_rounds(scif_epd_t epd)
{
	uint8_t *pages = window_new(epd, 0, MESSAGE_PAGES, READ_WRITE);
	size_t last = PAGES(MESSAGE_PAGES) - sizeof(uint64_t);

	send_word(epd, 0);
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		await_word(pages + last, round);
		require(is_filled(pages, last, round));
		send_word(epd, round);
	}
	receive_word(epd);
}

static enum rdmux_path path_of_copies(void)
{
	if (variant_is("tcp"))
		return RDMUX_PATH_TCP;
	return variant_is("none") ? RDMUX_PATH_SHM : RDMUX_PATH_MAP;
}

static uint64_t bytes_sent_by(enum rdmux_path path)
{
	struct rdmux_counters counters;

	rdmux_counters_read(&counters);
	return counters.of[RDMUX_FRONT_END_SCIF][path].bytes_sent;
}

static void a_peer_that_only_watches_its_memory_sees_the_data_before_the_news(void **state)
{
	struct pair pair = pair_new();
	pid_t child = child_new(check_rounds, pair.b);
	uint8_t *pages = window_new(pair.a, 0, MESSAGE_PAGES, READ_WRITE);
	size_t last = PAGES(MESSAGE_PAGES) - sizeof(uint64_t);
	uint64_t before = bytes_sent_by(path_of_copies());

	scif_close(pair.b);
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		assert_int_equal(receive_word(pair.a), round - 1);
		fill(pages, last, round);
		memcpy(pages + last, &round, sizeof(round));
		if (round % 2) {
			assert_int_equal(scif_writeto(pair.a, 0, last, 0, 0), 0);
			assert_int_equal(
				scif_fence_signal(pair.a, 0, 0, last, round, SELF | REMOTE), 0);
		} else {
			assert_int_equal(scif_writeto(pair.a, 0, last + 8, 0, SCIF_RMA_ORDERED), 0);
		}
	}
	assert_true(bytes_sent_by(path_of_copies()) - before >= ROUNDS * last);
	assert_int_equal(receive_word(pair.a), ROUNDS);
	send_word(pair.a, 0);
	expect_success(child);
	scif_close(pair.a);
}

static void offer_window_and_sleep(scif_epd_t epd)
{
	window_new(epd, 0, 64, READ_WRITE);
	send_word(epd, 0);
	pause();
}

static int copy_until_refused(scif_epd_t epd)
{
	while (!scif_writeto(epd, 0, 64 * PAGE, 0, 0))
		;
	return -1;
}

static void *kill_soon(void *child)
{
	usleep(20000);
	kill(*(pid_t *)child, SIGKILL);
	return NULL;
}

static void a_peer_that_is_killed_ends_a_run_of_copies(void **state)
{
	struct pair pair = pair_new();
	pid_t child = child_new(offer_window_and_sleep, pair.b);
	pthread_t killer;

	scif_close(pair.b);
	window_new(pair.a, 0, 64, READ_WRITE);
	receive_word(pair.a);
	pthread_create(&killer, NULL, kill_soon, &child);
	expect_error(copy_until_refused(pair.a), ECONNRESET);
	pthread_join(killer, NULL);
	waitpid(child, NULL, 0);
	assert_int_equal(events_soon(pair.a, SCIF_POLLIN), SCIF_POLLHUP);
	scif_close(pair.a);
}

static void replace_a_window_and_sleep(scif_epd_t epd)
{
	window_new(epd, 1000, 2, READ_WRITE);
	send_word(epd, 0);
	receive_word(epd);
	require(!scif_unregister(epd, PAGES(1000), 2 * PAGE));
	fill(window_new(epd, 1001, 37, READ_WRITE), 37 * PAGE, 1);
	offer_window_and_sleep(epd);
}

static void a_first_copy_does_not_wait_for_the_owner_of_the_window(void **state)
{
	if (variant_is("tcp") || variant_is("none"))
		return;

	struct pair pair = pair_new();
	pid_t child = child_new(replace_a_window_and_sleep, pair.b);
	uint8_t *here = window_new(pair.a, 0, 37, READ_WRITE);

	scif_close(pair.b);
	receive_word(pair.a);
	/* This makes the link, and learns of a window that is about to be replaced. */
	assert_int_equal(scif_readfrom(pair.a, 0, PAGE, PAGES(1001), 0), 0);
	send_word(pair.a, 0);
	receive_word(pair.a);
	kill(child, SIGSTOP);
	waitpid(child, NULL, WUNTRACED);
	assert_int_equal(scif_readfrom(pair.a, 0, PAGE, 0, 0), 0);
	assert_int_equal(scif_readfrom(pair.a, 0, PAGE, PAGES(1001), 0), 0);
	assert_int_equal(scif_readfrom(pair.a, PAGES(1), 36 * PAGE, PAGES(1002), 0), 0);
	assert_true(is_filled(here, 37 * PAGE, 1));
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	scif_close(pair.a);
}

static void memory_cannot_be_mapped_over_tcp(void **state)
{
	struct pair pair = pair_new();

	window_new(pair.b, 0, 1, READ_WRITE);
	if (variant_is("tcp"))
		expect_error(scif_mmap(NULL, PAGE, READ_WRITE, 0, pair.a, 0), EOPNOTSUPP);
	else
		assert_ptr_not_equal(scif_mmap(NULL, PAGE, READ_WRITE, 0, pair.a, 0), MAP_FAILED);
	pair_close(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(copies_fail_as_the_driver_did),
		cmocka_unit_test(a_refused_copy_copies_nothing),
		cmocka_unit_test(random_copies_across_windows_match_a_model),
		cmocka_unit_test(fences_and_signals_fail_as_the_driver_did),
		cmocka_unit_test(a_signal_stores_eight_bytes_at_a_multiple_of_four),
		cmocka_unit_test(a_peer_that_only_watches_its_memory_sees_the_data_before_the_news),
		cmocka_unit_test(a_peer_that_is_killed_ends_a_run_of_copies),
		cmocka_unit_test(a_first_copy_does_not_wait_for_the_owner_of_the_window),
		cmocka_unit_test(memory_cannot_be_mapped_over_tcp),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
