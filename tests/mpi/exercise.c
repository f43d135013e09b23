/*
 * usage: mpirun ... exercise [--no-dynamic-window]
 *
 * An MPI program for two or more ranks, which checks every byte that it is given. It covers the
 * calls for which an MPI library needs more of a provider than to send and receive.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/compiler.h"

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) check(condition, #condition, __LINE__)

enum {
	MOST = 75000, /* words: more than is sent without asking, by any path */
	TAG = 7,
};

/* In words. There is one for each way in which a message can travel. */
static const int lengths[] = { 0, 1, 250, 3000, 20000, MOST };

static int rank, ranks, left, right;
static uint32_t out[MOST], in[MOST];

static void check(bool holds, const char *condition, int line)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d, line %d: not true: %s\n", rank, line, condition);
	MPI_Abort(WORLD, 1);
}

static uint32_t word(int seed, int index)
{
	return (uint32_t)(seed + 1) * 2654435761u + (uint32_t)index * 40503u;
}

static void fill(uint32_t *words, int length, int seed)
{
	for (int i = 0; i < length; i++)
		words[i] = word(seed, i);
}

/* Also wipes the words, so that the next check cannot pass on them. */
static bool holds(uint32_t *words, int length, int seed)
{
	for (int i = 0; i < length; i++)
		if (words[i] != word(seed, i))
			return false;
	memset(words, 0, length * sizeof(*words));
	return true;
}

static bool tells_of(const MPI_Status *status, int source, int tag, int length)
{
	int count;

	MPI_Get_count(status, MPI_UINT32_T, &count);
	return status->MPI_SOURCE == source && status->MPI_TAG == tag && count == length;
}

static void messages_keep_their_order_whatever_their_length(void)
{
	MPI_Request sends[RDMUX_COUNT(lengths)];
	MPI_Status status;

	for (int i = RDMUX_COUNT(lengths); i--;)
		MPI_Isend(out, lengths[i], MPI_UINT32_T, right, i, WORLD, &sends[i]);
	for (int i = RDMUX_COUNT(lengths); i--;) {
		MPI_Recv(in, MOST, MPI_UINT32_T, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		CHECK(tells_of(&status, left, i, lengths[i]));
		CHECK(holds(in, lengths[i], left));
	}
	MPI_Waitall(RDMUX_COUNT(lengths), sends, MPI_STATUSES_IGNORE);
}

static void a_synchronous_send_waits_for_its_receive(void)
{
	MPI_Request send;
	int done;

	MPI_Issend(out, 1, MPI_UINT32_T, right, TAG, WORLD, &send);
	MPI_Barrier(WORLD);
	MPI_Test(&send, &done, MPI_STATUS_IGNORE);
	CHECK(!done);
	MPI_Barrier(WORLD);
	MPI_Recv(in, 1, MPI_UINT32_T, left, TAG, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	CHECK(holds(in, 1, left));
}

static void a_probe_leaves_a_message_and_a_matched_probe_takes_it(void)
{
	for (int i = 0; i < (int)RDMUX_COUNT(lengths); i++) {
		MPI_Request send;
		MPI_Message message;
		MPI_Status status;
		int found;

		MPI_Isend(out, lengths[i], MPI_UINT32_T, right, i, WORLD, &send);
		MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		CHECK(tells_of(&status, left, i, lengths[i]));
		MPI_Mprobe(left, i, WORLD, &message, &status);
		CHECK(tells_of(&status, left, i, lengths[i]));
		MPI_Iprobe(left, i, WORLD, &found, &status);
		CHECK(!found);
		MPI_Mrecv(in, lengths[i], MPI_UINT32_T, &message, MPI_STATUS_IGNORE);
		CHECK(holds(in, lengths[i], left));
		MPI_Wait(&send, MPI_STATUS_IGNORE);
	}
}

static void a_cancelled_receive_takes_no_message(void)
{
	MPI_Request receive;
	MPI_Status status;
	uint32_t untouched = 0;
	int cancelled;

	MPI_Irecv(&untouched, 1, MPI_UINT32_T, MPI_ANY_SOURCE, TAG, WORLD, &receive);
	MPI_Cancel(&receive);
	MPI_Wait(&receive, &status);
	MPI_Test_cancelled(&status, &cancelled);
	CHECK(cancelled);
	MPI_Barrier(WORLD);
	MPI_Sendrecv(out, 1, MPI_UINT32_T, right, TAG, in, 1, MPI_UINT32_T, left, TAG, WORLD,
		     &status);
	CHECK(holds(in, 1, left) && !untouched);
}

static void a_short_receive_is_an_error(void)
{
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (size_t i = 2; i < RDMUX_COUNT(lengths); i++) {
		MPI_Request send;
		MPI_Status status;
		int class;

		in[1] = 0;
		MPI_Isend(out, lengths[i], MPI_UINT32_T, right, TAG, WORLD, &send);
		MPI_Error_class(MPI_Recv(in, 1, MPI_UINT32_T, left, TAG, WORLD, &status), &class);
		CHECK(class == MPI_ERR_TRUNCATE && !in[1]);
		CHECK(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void collectives_reach_every_rank(void)
{
	for (size_t i = 1; i < RDMUX_COUNT(lengths); i += 2) {
		int length = lengths[i], share = length / ranks, root = (int)i % ranks;

		MPI_Bcast(rank == root ? out : in, length, MPI_UINT32_T, root, WORLD);
		CHECK(rank == root || holds(in, length, root));

		MPI_Allreduce(out, in, length, MPI_UINT32_T, MPI_BXOR, WORLD);
		for (int other = 1; other < ranks; other++)
			for (int j = 0; j < length; j++)
				in[j] ^= word(other, j);
		CHECK(holds(in, length, 0));

		MPI_Alltoall(out, share, MPI_UINT32_T, in, share, MPI_UINT32_T, WORLD);
		for (int j = 0; j < share * ranks; j++)
			CHECK(in[j] == word(j / share, rank * share + j % share));
	}
}

/* A window on malloc'd memory, which no MPI can reach through a mapping of its own. */
static MPI_Win window_on(uint32_t **words_out)
{
	MPI_Win window;

	*words_out = calloc(MOST, sizeof(**words_out));
	MPI_Win_create(*words_out, sizeof(out), sizeof(*out), MPI_INFO_NULL, WORLD, &window);
	return window;
}

static void puts_and_gets_land_by_the_fence(void)
{
	uint32_t *exposed;
	MPI_Win window = window_on(&exposed);

	for (size_t i = 1; i < RDMUX_COUNT(lengths); i++) {
		int length = lengths[i];

		MPI_Win_fence(0, window);
		MPI_Put(out, length, MPI_UINT32_T, right, 0, length, MPI_UINT32_T, window);
		MPI_Win_fence(0, window);
		MPI_Get(in, length, MPI_UINT32_T, right, 0, length, MPI_UINT32_T, window);
		MPI_Win_fence(0, window);
		CHECK(holds(exposed, length, left) && holds(in, length, rank));
	}
	MPI_Win_free(&window);
	free(exposed);
}

static void atomics_lose_no_update(void)
{
	enum {
		COUNTER,
		ELECTED,
		SUMS,
		ROUNDS = 5,
		SUM_LENGTH = 300
	};
	const uint32_t one = 1, nobody = 0, me = rank + 1;
	uint32_t *exposed, ticket, before;
	MPI_Win window = window_on(&exposed);

	MPI_Win_lock_all(0, window);
	for (int round = 0; round < ROUNDS; round++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_UINT32_T, 0, COUNTER, MPI_SUM, window);
		MPI_Win_flush(0, window);
	}
	MPI_Compare_and_swap(&me, &nobody, &before, MPI_UINT32_T, 0, ELECTED, window);
	MPI_Accumulate(out, SUM_LENGTH, MPI_UINT32_T, 0, SUMS, SUM_LENGTH, MPI_UINT32_T, MPI_SUM,
		       window);
	MPI_Win_unlock_all(window);
	MPI_Barrier(WORLD);

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
	MPI_Get(in, SUMS + SUM_LENGTH, MPI_UINT32_T, 0, 0, SUMS + SUM_LENGTH, MPI_UINT32_T, window);
	MPI_Win_unlock(0, window);
	CHECK(in[COUNTER] == (uint32_t)ranks * ROUNDS && ticket < in[COUNTER]);
	CHECK(in[ELECTED] == (before == nobody ? me : before));
	for (int other = 1; other < ranks; other++)
		for (int i = 0; i < SUM_LENGTH; i++)
			in[SUMS + i] -= word(other, i);
	CHECK(holds(in + SUMS, SUM_LENGTH, 0));
	MPI_Win_free(&window);
	free(exposed);
}

static void a_dynamic_window_reaches_attached_memory(void)
{
	MPI_Aint here, there;
	MPI_Win window;

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
	MPI_Win_attach(window, in, sizeof(in));
	MPI_Get_address(in, &here);
	MPI_Sendrecv(&here, 1, MPI_AINT, left, TAG, &there, 1, MPI_AINT, right, TAG, WORLD,
		     MPI_STATUS_IGNORE);
	MPI_Win_fence(0, window);
	MPI_Put(out, MOST, MPI_UINT32_T, right, there, MOST, MPI_UINT32_T, window);
	MPI_Win_fence(0, window);
	CHECK(holds(in, MOST, left));
	MPI_Win_detach(window, in);
	MPI_Win_free(&window);
}

static void ranks_on_a_host_can_share_a_window(void)
{
	uint32_t *mine, *first;
	MPI_Comm host;
	MPI_Win window;
	MPI_Aint size;
	int unit, leader = rank;

	MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Win_allocate_shared(sizeof(*mine), sizeof(*mine), MPI_INFO_NULL, host, &mine, &window);
	*mine = out[0];
	MPI_Win_fence(0, window);
	MPI_Bcast(&leader, 1, MPI_INT, 0, host);
	MPI_Win_shared_query(window, 0, &size, &unit, &first);
	CHECK(*first == word(leader, 0));
	MPI_Win_free(&window);
	MPI_Comm_free(&host);
}

int main(int argc, char **argv)
{
	static void (*const steps[])(void) = {
		messages_keep_their_order_whatever_their_length,
		a_synchronous_send_waits_for_its_receive,
		a_probe_leaves_a_message_and_a_matched_probe_takes_it,
		a_cancelled_receive_takes_no_message,
		a_short_receive_is_an_error,
		collectives_reach_every_rank,
		puts_and_gets_land_by_the_fence,
		atomics_lose_no_update,
		a_dynamic_window_reaches_attached_memory,
		ranks_on_a_host_can_share_a_window,
	};

	bool no_dynamic_window = argc > 1 && !strcmp(argv[1], "--no-dynamic-window");

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	fill(out, MOST, rank);
	for (size_t i = 0; i < RDMUX_COUNT(steps); i++) {
		if (no_dynamic_window && steps[i] == a_dynamic_window_reaches_attached_memory)
			continue;
		steps[i]();
		MPI_Barrier(WORLD);
	}
	if (rank == 0)
		printf("%d ranks passed\n", ranks);
	return MPI_Finalize();
}
