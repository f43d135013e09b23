/* member.c: one process of a stress run, with a thread for each of its seats. */
#include <err.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "stress/session.h"
#include "verbs/fixture/usage.h"

/* For the caches of the allocator and the C library. */
#define HEAP_SLACK (64 << 10)

struct holder {
	pthread_t thread;
	struct board *board;
	unsigned pair, side;
};

static void *hold_seat(void *argument)
{
	const struct holder *holder = argument;

	sessions_run(holder->board, holder->pair, holder->side);
	return NULL;
}

static void hold_seats(struct board *board, unsigned member)
{
	struct holder holders[2 * INTERFACES], *holder = holders;

	for (unsigned seat = 0; seat < 2 * PAIRS; seat++) {
		if (member_in_seat(seat / 2, seat % 2) != member)
			continue;
		*holder = (struct holder){ .board = board, .pair = seat / 2, .side = seat % 2 };
		if (pthread_create(&holder->thread, NULL, hold_seat, holder))
			errx(1, "cannot start a thread");
		holder++;
	}
	while (holder > holders)
		pthread_join((--holder)->thread, NULL);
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
	for (enum rdmux_path path = 0; path < RDMUX_PATHS; path++) {
		struct rdmux_count count = rdmux_counters_of_path(path);

		board->bytes_by_path[path] = count.bytes_sent + count.bytes_received;
	}
}

void member_run(struct board *board, unsigned member)
{
	if (member)
		hold_seats(board, member);
	else
		survive(board);
	exit(0);
}
