/* churn.c: verbs under loads that perftest lacks: short registrations, memfds, idle neighbours. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "bare/bare.h"
#include "queue_pair.h"
#include "require.h"
#include "util/clock.h"
#include "util/compiler.h"

#define IDLE_PEERS 100
#define IDLE_QUEUE_PAIRS 1000
#define WARM_UP 20000

/* What the processes tell each other. Zero is not yet. */
struct board {
	_Atomic uint32_t numbers[2], idle_numbers[IDLE_PEERS];
	_Atomic uint32_t offered_key;
	_Atomic uint64_t address;
};

struct side {
	struct ibv_qp *qp;
	struct ibv_sge buffer;
};

static uint32_t await_number(const _Atomic uint32_t *number)
{
	while (!*number)
		usleep(1000);
	return *number;
}

static struct side join(struct board *board, bool is_peer, size_t size)
{
	struct ibv_pd *domain = open_domain();
	struct ibv_qp *qp = create_queue_pair(domain);
	struct ibv_mr *region;

	REQUIRE(region = ibv_reg_mr(domain, bare_map(size, MAP_PRIVATE), size,
				    IBV_ACCESS_LOCAL_WRITE));
	board->numbers[is_peer] = qp->qp_num;
	connect_queue_pair(qp, await_number(&board->numbers[!is_peer]));
	return (struct side){ qp, { (uintptr_t)region->addr, size, region->lkey } };
}

static void post(struct side *side, enum ibv_wr_opcode opcode, uint64_t address, uint32_t key)
{
	struct ibv_send_wr *refused, request = {
		.sg_list = &side->buffer,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { address, key },
	};

	REQUIRE(!ibv_post_send(side->qp, &request, &refused));
}

static void await_completion(struct side *side, enum ibv_wc_opcode opcode)
{
	struct ibv_wc completion;

	do {
		while (!ibv_poll_cq(side->qp->send_cq, 1, &completion))
			;
		REQUIRE(completion.status == IBV_WC_SUCCESS);
	} while (completion.opcode != opcode);
}

static _Noreturn void write_to_each_offer(struct board *board, struct side *side, uint64_t count)
{
	while (count--) {
		while (!board->offered_key)
			;
		post(side, IBV_WR_RDMA_WRITE, board->address, board->offered_key);
		await_completion(side, IBV_WC_RDMA_WRITE);
		board->offered_key = 0;
	}
	_exit(0);
}

/* Registers a buffer, has the peer fill it once, and deregisters it. */
static double register_each_time(struct bare_job job)
{
	struct board *board = bare_map(sizeof(*board), MAP_SHARED);
	bool is_peer = bare_fork_peer();
	struct side side = join(board, is_peer, job.size);

	if (is_peer)
		write_to_each_offer(board, &side, job.count);

	uint8_t *buffer = malloc(job.size);

	REQUIRE(buffer);
	board->address = (uintptr_t)memset(buffer, 1, job.size);

	uint64_t start = rdmux_now();

	for (uint64_t i = 0; i < job.count; i++) {
		struct ibv_mr *region =
			ibv_reg_mr(side.qp->pd, buffer, job.size,
				   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

		REQUIRE(region);
		for (board->offered_key = region->rkey; board->offered_key;)
			;
		REQUIRE(!ibv_dereg_mr(region));
	}

	double seconds = bare_seconds_since(start);

	free(buffer);
	return seconds / (double)job.count;
}

static void *map_memfd(size_t size)
{
	int file = memfd_create("target", MFD_CLOEXEC);
	void *start;

	REQUIRE(file >= 0 && !ftruncate(file, (off_t)size));
	start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
	REQUIRE(start != MAP_FAILED);
	return start;
}

static double write_to_peer(struct bare_job job, bool into_memfd)
{
	struct board *board = bare_map(sizeof(*board), MAP_SHARED);
	bool is_peer = bare_fork_peer();
	struct side side = join(board, is_peer, job.size);
	size_t size = RDMUX_MAX(job.size, (size_t)getpagesize());

	if (is_peer) {
		struct ibv_mr *region = ibv_reg_mr(
			side.qp->pd, into_memfd ? map_memfd(size) : bare_map(size, MAP_PRIVATE),
			size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

		REQUIRE(region);
		board->address = (uintptr_t)region->addr;
		for (board->offered_key = region->rkey; board->offered_key;)
			usleep(1000);
		_exit(0);
	}

	uint32_t key = await_number(&board->offered_key);
	uint64_t start = 0;

	for (uint64_t i = 0; i < WARM_UP + job.count; i++) {
		if (i == WARM_UP)
			start = rdmux_now();
		post(&side, IBV_WR_RDMA_WRITE, board->address, key);
		await_completion(&side, IBV_WC_RDMA_WRITE);
	}
	board->offered_key = 0;
	return bare_seconds_since(start) / (double)job.count;
}

static double write_to_private(struct bare_job job)
{
	return write_to_peer(job, false);
}

static double write_to_memfd(struct bare_job job)
{
	return write_to_peer(job, true);
}

static void fork_idle_peer(_Atomic uint32_t *number)
{
	pid_t pid = fork();

	REQUIRE(pid >= 0);
	if (pid)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	*number = create_queue_pair(open_domain())->qp_num;
	for (;;)
		pause();
}

static void post_receive(struct side *side)
{
	struct ibv_recv_wr *refused, request = { .sg_list = &side->buffer, .num_sge = 1 };

	REQUIRE(!ibv_post_recv(side->qp, &request, &refused));
}

static void exchange(struct side *side, bool is_peer, uint64_t count)
{
	while (count--) {
		if (!is_peer)
			post(side, IBV_WR_SEND, 0, 0);
		await_completion(side, IBV_WC_RECV);
		if (is_peer)
			post(side, IBV_WR_SEND, 0, 0);
		post_receive(side);
	}
}

/* Both ends have a link to each idle peer. */
static double send_latency(struct bare_job job, bool with_neighbours)
{
	struct board *board = bare_map(sizeof(*board), MAP_SHARED);

	for (int i = 0; with_neighbours && i < IDLE_PEERS; i++)
		fork_idle_peer(&board->idle_numbers[i]);

	bool is_peer = bare_fork_peer();
	struct side side = join(board, is_peer, job.size);

	for (int i = 0; with_neighbours && i < IDLE_QUEUE_PAIRS; i++)
		connect_queue_pair(create_queue_pair(side.qp->pd),
				   await_number(&board->idle_numbers[i % IDLE_PEERS]));
	post_receive(&side);
	exchange(&side, is_peer, WARM_UP);

	uint64_t start = rdmux_now();

	exchange(&side, is_peer, job.count);
	if (is_peer)
		_exit(0);
	return bare_seconds_since(start) / (double)(2 * job.count);
}

static double alone(struct bare_job job)
{
	return send_latency(job, false);
}

static double among_idle(struct bare_job job)
{
	return send_latency(job, true);
}

const struct bare_measurement bare_measurements[] = {
	{ "register", register_each_time }, { "private", write_to_private },
	{ "memfd", write_to_memfd },        { "alone", alone },
	{ "among-idle", among_idle },       { NULL, NULL },
};
