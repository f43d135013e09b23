/* attach.c: the limits of cross-memory attach. Both processes have a buffer at the same address. */
#include <err.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "bare.h"
#include "util/clock.h"

/* Returns the other process. Under Yama a child may reach its parent only if that says so. */
static pid_t meet_peer(bool *is_peer)
{
	_Atomic pid_t *child = bare_map(sizeof(*child), MAP_SHARED);

	prctl(PR_SET_PTRACER, getpid());
	*is_peer = bare_fork_peer();
	if (*is_peer) {
		*child = getpid();
		return getppid();
	}
	while (!*child)
		;
	return *child;
}

static void write_to(pid_t other, struct iovec from, struct iovec to)
{
	if (process_vm_writev(other, &from, 1, &to, 1, 0) != (ssize_t)from.iov_len)
		err(1, "process_vm_writev");
}

double bare_attach_stream(struct bare_job job)
{
	struct iovec from = { bare_map(job.size, MAP_PRIVATE), job.size };
	struct iovec to = { bare_map(job.size, MAP_PRIVATE), job.size };
	bool is_peer;
	pid_t other = meet_peer(&is_peer);

	while (is_peer)
		pause();
	/* This gives the peer pages of its own. */
	write_to(other, from, to);

	uint64_t start = rdmux_now();

	for (uint64_t i = 0; i < job.count; i++)
		write_to(other, from, to);
	return bare_seconds_since(start) / (double)job.count;
}

double bare_attach_latency(struct bare_job job)
{
	_Atomic uint64_t *word = bare_map(sizeof(*word), MAP_PRIVATE);
	bool is_peer;
	pid_t other = meet_peer(&is_peer);
	uint64_t start = rdmux_now();

	for (uint64_t turn = 1; turn <= job.count; turn++) {
		while (is_peer && *word != turn)
			;
		write_to(other, (struct iovec){ &turn, sizeof(turn) },
			 (struct iovec){ word, sizeof(turn) });
		while (!is_peer && *word != turn)
			;
	}
	if (is_peer)
		_exit(0);
	return bare_seconds_since(start) / (double)(2 * job.count);
}
