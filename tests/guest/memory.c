/* memory.c: registered memory is still the program's, to use as it would any other. */
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "refuse.h"
#include "verbs/fixture/fixture.h"

#define PAGE ((size_t)getpagesize())
#define LENGTH (256 * KIB)

static uint8_t *map_pages(size_t length)
{
	uint8_t *bytes =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(bytes, MAP_FAILED);
	return bytes;
}

static struct buffer registered(uint8_t *bytes, size_t length)
{
	return buffer_register((struct buffer){ node_here(), .bytes = bytes, .length = length },
			       ACCESS_ALL);
}

static struct buffer filled_pages(uint64_t pattern)
{
	uint8_t *bytes = map_pages(LENGTH);

	pattern_fill(bytes, LENGTH, pattern);
	return registered(bytes, LENGTH);
}

static bool all_are(const uint8_t *bytes, size_t length, uint8_t value)
{
	return bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1);
}

static void dropped_pages_read_as_zeros(void **state)
{
	struct buffer buffer = filled_pages(1);

	assert_return_code(madvise(buffer.bytes, LENGTH / 2, MADV_DONTNEED), errno);
	assert_true(all_are(buffer.bytes, LENGTH / 2, 0));
	assert_return_code(madvise(buffer.bytes + LENGTH / 2, LENGTH / 2, MADV_FREE), errno);
}

static void *await_futex(void *word)
{
	long result = syscall(SYS_futex, word, FUTEX_WAIT, 0, &(struct timespec){ .tv_sec = 60 });

	assert_int_equal(result, 0);
	return NULL;
}

/* Requeueing a waiter to its own futex counts it, and leaves it asleep. */
static bool has_waiter(uint8_t *word)
{
	return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE, 0, 1L, word, 0) == 1;
}

static void a_futex_wait_outlasts_deregistration(void **state)
{
	struct buffer buffer = registered(memset(map_pages(LENGTH), 0, LENGTH), LENGTH);
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, await_futex, buffer.bytes), 0);
	wait_until(has_waiter(buffer.bytes));
	buffer_deregister(buffer);
	assert_int_equal(syscall(SYS_futex, buffer.bytes, FUTEX_WAKE, 1), 1);
	pthread_join(thread, NULL);
}

static void realloc_of_a_registered_block_spares_the_others(void **state)
{
	const size_t grown_length = 200 * MIB;

	mallopt(M_MMAP_THRESHOLD, LENGTH / 2);
	/* Some of these blocks fill their last page, so that a registration can cover all of it. */
	for (size_t length = LENGTH - 32; length <= LENGTH; length += 8) {
		uint8_t *block = memset(malloc(length), 1, length);
		size_t before = (uintptr_t)block % PAGE;
		struct buffer cached =
			registered(block - before, (before + length + PAGE - 1) / PAGE * PAGE);
		struct buffer other = filled_pages(2);

		block = realloc(block, grown_length);
		assert_non_null(block);
		assert_true(all_are(block, length, 1));
		for (size_t at = 0; at < grown_length; at += LENGTH / 2)
			block[at] = 3;
		expect_pattern(other, 2);
		buffer_deregister(cached);
		for (size_t at = 0; at < grown_length; at += LENGTH / 2)
			assert_int_equal(block[at], 3);
		free(block);
	}
}

struct counter {
	volatile uint64_t *word;
	atomic_bool stop;
	atomic_ulong rounds;
};

static void *count(void *argument)
{
	struct counter *counter = argument;

	for (uint64_t last = *counter->word; !counter->stop; counter->rounds++) {
		assert_int_equal(*counter->word, last);
		*counter->word = ++last;
	}
	return NULL;
}

static void a_thread_loses_no_store_to_deregistration_where_nothing_guards_it(void **state)
{
	assert_return_code(refuse_system_call(SYS_userfaultfd), errno);
	for (int round = 0; round < 3; round++) {
		struct buffer buffer = registered(memset(map_pages(8 * MIB), 1, 8 * MIB), 8 * MIB);
		struct counter counter = { .word = (uint64_t *)buffer.bytes };
		pthread_t thread;

		assert_int_equal(pthread_create(&thread, NULL, count, &counter), 0);
		wait_until(counter.rounds);
		buffer_deregister(buffer);
		pause_microseconds(A_WHILE);
		counter.stop = true;
		pthread_join(thread, NULL);
	}
}

static void *fork_once(void *unused)
{
	pid_t child = fork();

	if (!child)
		_exit(0);
	assert_int_equal(waitpid(child, NULL, 0), child);
	return NULL;
}

static void *fork_until_stopped(void *argument)
{
	struct counter *forks = argument;

	for (; !forks->stop; forks->rounds++)
		fork_once(NULL);
	return NULL;
}

static void transfers_during_a_fork_carry_the_newest_bytes(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer here = buffer_slice(buffer_new(pair.a.node, 64 * KIB), 32 * KIB, 8);
	struct buffer there = buffer_new(pair.b.node, 8);
	struct counter forks = { 0 };
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, fork_until_stopped, &forks), 0);
	for (uint64_t word = 1; forks.rounds < 30 || word < 300; word += 2) {
		buffer_store_word(here, word);
		expect_outcome(&pair.b, work_of(IBV_WR_RDMA_READ, there, here), IBV_WC_SUCCESS);
		assert_int_equal(buffer_load_word(there), word);
		buffer_store_word(there, word + 1);
		expect_outcome(&pair.b, work_of(IBV_WR_RDMA_WRITE, there, here), IBV_WC_SUCCESS);
		assert_int_equal(buffer_load_word(here), word + 1);
	}
	forks.stop = true;
	pthread_join(thread, NULL);
}

static void a_fork_with_registered_memory_fits_the_smallest_stack(void **state)
{
	pthread_attr_t attributes;
	pthread_t thread;

	filled_pages(1);
	pthread_attr_init(&attributes);
	assert_int_equal(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN), 0);
	assert_int_equal(pthread_create(&thread, &attributes, fork_once, NULL), 0);
	pthread_join(thread, NULL);
}

static void a_child_gets_what_madvise_says(void **state)
{
	uint8_t *absent = memset(map_pages(2 * LENGTH), 1, 2 * LENGTH), *wiped = absent + LENGTH;
	int status;

	assert_return_code(madvise(absent, LENGTH, MADV_DONTFORK), errno);
	assert_return_code(madvise(wiped, LENGTH, MADV_WIPEONFORK), errno);
	registered(absent, 2 * LENGTH);

	pid_t child = fork();

	if (!child)
		_exit(!msync(absent, LENGTH, MS_ASYNC) || !all_are(wiped, LENGTH, 0));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_true(all_are(absent, 2 * LENGTH, 1));
}

static void protection_does_not_stop_a_peer_as_it_would_not_an_adapter(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer target = filled_pages(1), source = buffer_new(pair.b.node, LENGTH);
	struct buffer old = buffer_new(pair.b.node, 8);

	buffer_fill(source, 2);
	assert_return_code(mprotect(target.bytes, LENGTH, PROT_READ), errno);
	expect_outcome(&pair.b, work_of(IBV_WR_RDMA_WRITE, source, target), IBV_WC_SUCCESS);
	expect_pattern(target, 2);

	uint64_t word = buffer_load_word(target);

	buffer_fill(source, 3);
	assert_return_code(mprotect(target.bytes, LENGTH, PROT_NONE), errno);
	expect_outcome(&pair.b, work_of(IBV_WR_RDMA_READ, source, target), IBV_WC_SUCCESS);
	expect_pattern(source, 2);
	expect_outcome(&pair.b, work_of(IBV_WR_ATOMIC_FETCH_AND_ADD, old, target), IBV_WC_SUCCESS);
	assert_int_equal(buffer_load_word(old), word);
	assert_return_code(mprotect(target.bytes, LENGTH, PROT_READ), errno);
	assert_int_equal(buffer_load_word(target), word + 1);
}

/* With --direct map the region has its old pages, as on an adapter. */
static void a_request_for_unmapped_memory_leaves_its_target_alive(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC), other = pair_connect(IBV_QPT_RC);
	struct buffer target = filled_pages(1), local = buffer_new(pair.b.node, LENGTH);

	expect_working(&other.a, &other.b);
	expect_outcome(&pair.b, work_of(opcode_under_test(state), local, target), IBV_WC_SUCCESS);

	size_t hole = opcode_is_atomic(opcode_under_test(state)) ? 0 : LENGTH - 2 * PAGE;

	assert_return_code(munmap(target.bytes + hole, PAGE), errno);
	expect_outcome(&pair.b, work_of(opcode_under_test(state), local, target),
		       variant_is("map") ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	if (!variant_is("map"))
		expect_explanation("unmapped");
	expect_working(&other.b, &other.a);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST_ONLY("auto", dropped_pages_read_as_zeros),
		TEST_ONLY("auto", a_futex_wait_outlasts_deregistration),
		TEST(realloc_of_a_registered_block_spares_the_others),
		TEST(a_thread_loses_no_store_to_deregistration_where_nothing_guards_it),
		TEST(transfers_during_a_fork_carry_the_newest_bytes),
		TEST(a_fork_with_registered_memory_fits_the_smallest_stack),
		TEST(a_child_gets_what_madvise_says),
		TEST(protection_does_not_stop_a_peer_as_it_would_not_an_adapter),
		TEST_OPCODE(a_request_for_unmapped_memory_leaves_its_target_alive, RDMA_WRITE),
		TEST_OPCODE(a_request_for_unmapped_memory_leaves_its_target_alive, RDMA_READ),
		TEST_OPCODE(a_request_for_unmapped_memory_leaves_its_target_alive,
			    ATOMIC_FETCH_AND_ADD),
	};

	return run_tests_apart(tests, argv);
}
