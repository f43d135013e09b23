/* member.c: one process of a stress run, with a thread or a child for each of its seats. */
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init/statistics.h"
#include "stress/session.h"
#include "verbs/fixture/usage.h"

/* For the caches of the allocator and the C library. */
#define HEAP_SLACK (64 << 10)

struct holder {
	pthread_t thread;
	pid_t process;
	struct board *board;
	unsigned pair, side;
};

static void report_paths(struct board *board)
{
	struct rdmux_counters counters;

	rdmux_counters_read(&counters);
	for (enum rdmux_path path = 0; path < RDMUX_PATHS; path++) {
		struct rdmux_count count = rdmux_counters_sum(&counters, ~0u, 1u << path);

		board->bytes_by_path[path] += count.bytes_sent + count.bytes_received;
	}
}

static void *hold_seat(void *argument)
{
	const struct holder *holder = argument;

	sessions_run(holder->board, holder->pair, holder->side);
	return NULL;
}

static void start_holder(struct holder *holder)
{
	if (!holder->board->chores) {
		if (pthread_create(&holder->thread, NULL, hold_seat, holder))
			errx(1, "cannot start a thread");
	} else if (!(holder->process = fork())) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		hold_seat(holder);
		if (!member_in_seat(holder->pair, holder->side))
			report_paths(holder->board);
		exit(0);
	}
}

static void await_holder(const struct holder *holder)
{
	int status = 0;

	if (!holder->process)
		pthread_join(holder->thread, NULL);
	else if (wait(&status) < 0 || status)
		errx(1, "a seat's process has ended with wait status %#x", status);
}

static void hold_seats(struct board *board, unsigned member)
{
	struct holder holders[2 * INTERFACES], *holder = holders;

	for (unsigned seat = 0; seat < 2 * PAIRS; seat++) {
		if (member_in_seat(seat / 2, seat % 2) != member)
			continue;
		*holder = (struct holder){ .board = board, .pair = seat / 2, .side = seat % 2 };
		start_holder(holder++);
	}
	while (holder > holders)
		await_holder(--holder);
}

static void await_usage(struct usage limit)
{
	uint64_t deadline = patience_from_now();
	struct usage now;

	while (!usage_is_within(now = usage_now(), limit, HEAP_SLACK)) {
		if (rdmux_now() > deadline)
			errx(1,
			     "member 0 has grown: from %zu descriptors to %zu, from %zu shared "
			     "mappings to %zu, from %zu shared bytes to %zu, and from %zu on the "
			     "heap to %zu",
			     limit.descriptors, now.descriptors, limit.shared_mappings,
			     now.shared_mappings, limit.shared_bytes, now.shared_bytes, limit.heap,
			     now.heap);
		usleep(10000);
	}
}

static void serve_spell(struct board *board)
{
	while (board->spells_begun == board->spells_ended)
		usleep(1000);
	hold_seats(board, 0);
	while (!board->alone)
		usleep(1000);
}

static void survive(struct board *board)
{
	serve_spell(board);
	/* Too short a pause for the links to go can only hide a small leak. */
	usleep(50000);

	struct usage warm = usage_now();

	board->spells_ended++;
	serve_spell(board);
	await_usage(warm);
	report_paths(board);
}

void member_run(struct board *board, unsigned member)
{
	if (member)
		hold_seats(board, member);
	else
		survive(board);
	exit(0);
}
