/*
 * usage: mpirun ... mpi_timer ping-pong|stream|allreduce|all-to-all SIZE COUNT
 *
 * Prints the seconds that one message takes, one way, or one collective call. The first two
 * patterns are for two ranks. A tenth of COUNT runs first, untimed, to open the connections.
 */
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WINDOW 64 /* messages of a stream that are under way at once */
#define PAGE 4096

struct job {
	int rank, ranks, size;
	char *out, *in;
};

static void ping_pong(const struct job *job)
{
	int peer = !job->rank;

	if (job->rank == 0)
		MPI_Send(job->out, job->size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
	MPI_Recv(job->in, job->size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (job->rank == 1)
		MPI_Send(job->out, job->size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
}

static void stream(const struct job *job)
{
	MPI_Request requests[WINDOW];

	for (size_t i = 0; i < WINDOW; i++)
		if (job->rank == 0)
			MPI_Isend(job->out, job->size, MPI_BYTE, 1, 0, MPI_COMM_WORLD,
				  &requests[i]);
		else
			MPI_Irecv(job->in + i * job->size, job->size, MPI_BYTE, 0, 0,
				  MPI_COMM_WORLD, &requests[i]);
	MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
	if (job->rank == 0)
		MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	else
		MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
}

static void allreduce(const struct job *job)
{
	MPI_Allreduce(job->out, job->in, job->size / (int)sizeof(unsigned), MPI_UNSIGNED, MPI_SUM,
		      MPI_COMM_WORLD);
}

static void all_to_all(const struct job *job)
{
	MPI_Alltoall(job->out, job->size, MPI_BYTE, job->in, job->size, MPI_BYTE, MPI_COMM_WORLD);
}

static const struct pattern {
	const char *name;
	void (*step)(const struct job *job);
	int transfers; /* in one step */
} patterns[] = {
	{ "ping-pong", ping_pong, 2 },
	{ "stream", stream, WINDOW },
	{ "allreduce", allreduce, 1 },
	{ "all-to-all", all_to_all, 1 },
};

static const struct pattern *pattern_named(const char *name)
{
	for (size_t i = 0; i < sizeof(patterns) / sizeof(*patterns); i++)
		if (!strcmp(patterns[i].name, name))
			return &patterns[i];
	errx(2, "there is no pattern %s", name);
}

static char *touched_buffer(size_t length)
{
	char *buffer = aligned_alloc(PAGE, (length / PAGE + 1) * PAGE);

	if (!buffer)
		err(1, "cannot allocate %zu bytes", length);
	return memset(buffer, 1, length);
}

static double seconds_for(const struct pattern *pattern, const struct job *job, long steps)
{
	MPI_Barrier(MPI_COMM_WORLD);

	double start = MPI_Wtime();

	for (long i = 0; i < steps; i++)
		pattern->step(job);
	MPI_Barrier(MPI_COMM_WORLD);
	return MPI_Wtime() - start;
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: mpi_timer ping-pong|stream|allreduce|all-to-all SIZE COUNT");

	const struct pattern *pattern = pattern_named(argv[1]);
	struct job job = { .size = (int)strtol(argv[2], NULL, 10) };
	long steps = strtol(argv[3], NULL, 10) / pattern->transfers + 1;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
	job.out = touched_buffer((size_t)job.size * job.ranks);
	job.in = touched_buffer((size_t)job.size * job.ranks * pattern->transfers);
	seconds_for(pattern, &job, steps / 10 + 1);

	double seconds = seconds_for(pattern, &job, steps);

	if (job.rank == 0)
		printf("seconds %.6g\n", seconds / (double)steps / pattern->transfers);
	free(job.out);
	free(job.in);
	return MPI_Finalize();
}
