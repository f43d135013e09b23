/* process.c: the program's descriptors, threads, stacks and children are its own. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stress/journey.h"
#include "verbs/fixture/fixture.h"

typedef bool travel_function(const struct journey *journey);

#define TEST_INTERFACE(f, name)                                                                    \
	TEST_WITH(f, #name, &(travel_function *const){ journey_through_##name })
#define TEST_INTERFACES(f)                                                                         \
	TEST_INTERFACE(f, verbs), TEST_INTERFACE(f, libfabric), TEST_INTERFACE(f, scif),           \
		TEST_INTERFACE(f, rdma_cm)

static void travel(void **state)
{
	struct journey journey = { 0 };

	journey_begin(&journey);
	assert_true((*(travel_function **)*state)(&journey));
	journey_end(&journey);
}

static int status_of(pid_t child)
{
	int status = -1;

	wait_until(waitpid(child, &status, WNOHANG) == child);
	return status;
}

#define FIRST_FILE (STDERR_FILENO + 1)
#define LAST_FILE 900

static void replace_all_descriptors(void)
{
	assert_return_code(close_range(FIRST_FILE, ~0u, 0), errno);
	assert_int_equal(memfd_create("the program's", 0), FIRST_FILE);
	for (int fd = FIRST_FILE + 1; fd <= LAST_FILE; fd++)
		assert_int_equal(dup(FIRST_FILE), fd);
}

static void expect_files_untouched(void)
{
	struct stat status;

	pause_microseconds(A_WHILE);
	for (int fd = FIRST_FILE; fd <= LAST_FILE; fd++) {
		assert_return_code(fstat(fd, &status), errno);
		assert_int_equal(status.st_size, 0);
		assert_int_equal(fcntl(fd, F_GETFD), 0);
	}
}

static void files_that_take_the_numbers_of_closed_descriptors_stay_as_they_are(void **state)
{
	travel(state);
	replace_all_descriptors();
	travel(state);
	expect_files_untouched();
}

static void a_busy_link_closes_no_file_that_took_its_descriptor(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct ibv_wc wc;

	/* Without a pause, so that the link stays with this thread and not the helper. */
	for (int i = 0; i < 300; i++) {
		post_receive(&pair.b, 1, (struct buffer){ 0 });
		post(&pair.a, (struct work){ .opcode = IBV_WR_SEND });
		while (!cq_poll(pair.b.node, pair.b.recv_cq, &wc))
			;
		while (!cq_poll(pair.a.node, pair.a.send_cq, &wc))
			;
	}
	replace_all_descriptors();
	for (int i = 0; i < 1000; i++)
		cq_poll(pair.a.node, pair.a.send_cq, &wc);
	expect_files_untouched();
	exit(EXIT_SUCCESS);
}

static void events_are_not_written_to_the_files_that_took_their_descriptors(void **state)
{
	struct ibv_qp_init_attr_ex init = qp_defaults(IBV_QPT_RC);

	init.send_cq = init.recv_cq = cq_new(node_here(), 8, channel_new(node_here()));

	struct qp qp = qp_create(node_here(), init);

	qp_move(&qp, IBV_QPS_INIT);
	post_receive(&qp, 1, buffer_new(node_here(), 8));
	assert_int_equal(ibv_req_notify_cq(qp.recv_cq, 0), 0);
	replace_all_descriptors();
	qp_move(&qp, IBV_QPS_ERR);
	expect_receive(&qp, 1, IBV_WC_WR_FLUSH_ERR);
	expect_files_untouched();
	exit(EXIT_SUCCESS);
}

static void the_standard_descriptors_stay_closed(void **state)
{
	journey_start_libfabric();
	assert_return_code(close_range(STDIN_FILENO, STDERR_FILENO, 0), errno);
	travel(state);
	node_here();
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		assert_int_equal(fcntl(fd, F_GETFD), -1);
}

static void exit_with_7(void)
{
	_exit(7);
}

static void a_process_ends_with_its_last_thread(void **state)
{
	pid_t child = fork();

	if (!child) {
		atexit(exit_with_7);
		travel(state);
		pthread_exit(NULL);
	}
	assert_int_equal(status_of(child), W_EXITCODE(7, 0));
}

static atomic_bool stop;

static void *travel_until_stopped(void *state)
{
	while (!stop)
		travel(state);
	return NULL;
}

static void a_child_works_whatever_call_the_fork_came_in(void **state)
{
	pthread_t thread;

	/* libfabric's own locks are not made for this. */
	journey_start_libfabric();
	assert_int_equal(pthread_create(&thread, NULL, travel_until_stopped, state), 0);
	for (int round = 0; round < 60; round++) {
		pause_microseconds(random_below(2000));

		pid_t child = fork();

		if (!child) {
			travel(state);
			_exit(0);
		}
		assert_int_equal(status_of(child), 0);
	}
	stop = true;
	pthread_join(thread, NULL);
}

static void *travel_once(void *state)
{
	travel(state);
	return NULL;
}

static void calls_fit_the_smallest_stack(void **state)
{
	pthread_attr_t attributes;
	pthread_t thread;

	journey_start_libfabric();
	pthread_attr_init(&attributes);
	assert_int_equal(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN), 0);
	assert_int_equal(pthread_create(&thread, &attributes, travel_once, state), 0);
	pthread_join(thread, NULL);
}

/* Where a process starts to look for a free slot follows from these bytes. */
static uint64_t slot_to_take;

RDMUX_API int getentropy(void *bytes, size_t length)
{
	if (getrandom(bytes, length, 0) != (ssize_t)length)
		return -1;
	if (slot_to_take && length == sizeof(uint64_t))
		*(uint64_t *)bytes = (uint32_t) * (uint64_t *)bytes | slot_to_take << 32;
	return 0;
}

static void a_write_to_a_dead_peer_fails_although_its_slot_is_in_use_again(void **state)
{
	node_here();
	slot_to_take = (qp_new(node_here(), IBV_QPT_RC).number >> 14) % 1000 + 1;

	struct pair pair = pair_new(IBV_QPT_RC);
	struct work write = work_of(IBV_WR_RDMA_WRITE, buffer_new(pair.a.node, 8),
				    buffer_new(pair.b.node, 64 * KIB));

	qp_make_impatient(&pair.a);
	pair_start(&pair);
	for (int i = 0; i < 3; i++)
		expect_outcome(&pair.a, write, IBV_WC_SUCCESS);
	node_kill(pair.b.node);
	pause_microseconds(5 * A_WHILE);
	assert_int_equal(qp_new(node_fork(), IBV_QPT_RC).number >> 14, slot_to_take);
	/* So that the new link's mappings do not come where the old ones were. */
	for (int i = 0; i < 16; i++)
		(void)mmap(NULL, 16 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	expect_outcome(&pair.a, write, IBV_WC_RETRY_EXC_ERR);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST_INTERFACES(files_that_take_the_numbers_of_closed_descriptors_stay_as_they_are),
		TEST_IN_ONE_PROCESS(a_busy_link_closes_no_file_that_took_its_descriptor),
		TEST(events_are_not_written_to_the_files_that_took_their_descriptors),
		TEST_INTERFACES(the_standard_descriptors_stay_closed),
		TEST_INTERFACES(a_process_ends_with_its_last_thread),
		TEST_INTERFACES(a_child_works_whatever_call_the_fork_came_in),
		TEST_INTERFACES(calls_fit_the_smallest_stack),
		TEST(a_write_to_a_dead_peer_fails_although_its_slot_is_in_use_again),
	};

	return run_tests_apart(tests, argv);
}
