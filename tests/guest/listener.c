/* listener.c: a listener does not follow a fork, and a server that counts on it is told. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cm/fixture.h"

#define WARNING "does not follow a fork"

static int running[2];

/* A child holds the port until its fork has returned, and the next test needs it. */
static void run_server(void (*go_on)(struct rdma_cm_id *listener))
{
	expect_success(pipe(running));

	pid_t server = fork();
	int status;

	if (!server) {
		go_on(id_listening(RDMA_PS_TCP, LOOPBACK, 1));
		exit(0);
	}
	close(running[1]);
	assert_int_equal(read(running[0], &status, 1), 0);
	assert_int_equal(waitpid(server, &status, 0), server);
	assert_int_equal(status, 0);
}

static void become_a_daemon(struct rdma_cm_id *listener)
{
	expect_success(daemon(0, 0));
}

static void leave_it_to_a_child(struct rdma_cm_id *listener)
{
	if (fork())
		return;
	close(running[1]);
	pause();
}

static void run_a_child_to_its_end(struct rdma_cm_id *listener)
{
	if (!fork())
		_exit(0);
	expect_success(wait(NULL));
}

static void a_server_that_calls_daemon_is_told(void **state)
{
	run_server(become_a_daemon);
	assert_int_equal(count_explanations(WARNING), 1);
	expect_explanation("port 7471");
}

static void a_server_that_forks_and_exits_is_told(void **state)
{
	run_server(leave_it_to_a_child);
	assert_int_equal(count_explanations(WARNING), 1);
}

static void a_server_that_only_runs_a_command_is_not(void **state)
{
	run_server(run_a_child_to_its_end);
	assert_int_equal(count_explanations(WARNING), 0);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(a_server_that_calls_daemon_is_told),
		TEST(a_server_that_forks_and_exits_is_told),
		TEST(a_server_that_only_runs_a_command_is_not),
	};

	return run_tests_apart(tests, argv);
}
