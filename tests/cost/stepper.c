#include "cost/stepper.h"

#include <dirent.h>
#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Enough to take the work from the progress thread. */
#define WARM_ROUNDS 300

static _Noreturn void be_stepped(const struct workload *workload)
{
	workload->prepare();
	for (int i = 0; i < WARM_ROUNDS; i++)
		workload->round();
	raise(SIGSTOP);
	for (int i = 0; i < WARM_ROUNDS; i++)
		workload->round();
	raise(SIGUSR1);
	workload->round();
	raise(SIGUSR1);
	_exit(0);
}

static void trace(enum __ptrace_request request, pid_t thread)
{
	if (ptrace(request, thread, NULL, NULL))
		err(1, "ptrace");
}

static int await_stop(pid_t thread)
{
	int status;

	if (waitpid(thread, &status, __WALL) != thread || !WIFSTOPPED(status))
		errx(1, "the workload has ended");
	return WSTOPSIG(status);
}

/* In any other place it may hold a lock. */
static bool is_awaiting_events(pid_t thread)
{
	char path[64], text[32] = "";

	snprintf(path, sizeof(path), "/proc/%d/syscall", thread);

	FILE *file = fopen(path, "re");

	if (!file || !fgets(text, sizeof(text), file))
		err(1, "%s", path);
	fclose(file);

	long call = strtol(text, NULL, 10);

#ifdef SYS_epoll_wait
	if (call == SYS_epoll_wait)
		return true;
#endif
	return call == SYS_epoll_pwait;
}

static void hold_still(pid_t thread)
{
	trace(PTRACE_SEIZE, thread);
	for (;;) {
		trace(PTRACE_INTERRUPT, thread);
		await_stop(thread);
		if (is_awaiting_events(thread))
			return;
		trace(PTRACE_CONT, thread);
		usleep(1000);
	}
}

static void hold_other_threads(pid_t child)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task", child);

	DIR *threads = opendir(path);

	if (!threads)
		err(1, "%s", path);
	for (const struct dirent *entry; (entry = readdir(threads));) {
		pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

		if (thread && thread != child)
			hold_still(thread);
	}
	closedir(threads);
}

unsigned count_instructions(const struct workload *workload)
{
	unsigned steps = 0;

	fflush(NULL);

	pid_t child = fork();

	if (!child) {
		trace(PTRACE_TRACEME, 0);
		be_stepped(workload);
	}
	await_stop(child);
	hold_other_threads(child);
	trace(PTRACE_CONT, child);
	if (await_stop(child) != SIGUSR1)
		errx(1, "the workload has crashed");
	do {
		trace(PTRACE_SINGLESTEP, child);
		steps++;
	} while (await_stop(child) == SIGTRAP);
	kill(child, SIGKILL);
	while (waitpid(-1, NULL, __WALL) > 0)
		;
	return steps / ROUND;
}
