#include "stress/chores.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stress/rc.h"

#define BLOCKS 6
#define PAGE ((size_t)getpagesize())
#define SMALLEST (3 * PAGE)
#define LARGEST ((size_t)1 << 20)
#define FILE_BYTES ((size_t)64 << 10)

struct block {
	uint8_t *bytes;
	size_t length;
	bool mapped; /* from mmap, and not malloc */
	struct ibv_mr *mr;
	bool stale; /* an adapter would still have the old pages */
	uint8_t *model;
};

/* A thread that has a block to itself, except for its registration. */
struct worker {
	const struct session *session;
	uint8_t *pages;
	size_t length;
	atomic_bool stop;
};

static struct {
	uint64_t random;
	bool vouched; /* it keeps to what --direct map asks of a program */
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qps[2];
	struct ibv_mr *over_session;
	struct block blocks[BLOCKS];
	bool has_idler;
	pthread_t idler;
	sem_t idler_may_go;
	int file;
	uint8_t file_bytes[FILE_BYTES];
} own;

static size_t below(size_t limit)
{
	return draw(&own.random) % limit;
}

static size_t draw_length(const struct block *block)
{
	size_t length = SMALLEST + below((below(2) ? LARGEST : LARGEST / 8) - SMALLEST);

	return block->mapped ? length - length % PAGE : length;
}

static void paint(struct block *block, size_t start, size_t end)
{
	int colour = 1 + (int)below(255);

	memset(block->bytes + start, colour, end - start);
	memset(block->model + start, colour, end - start);
}

static size_t first_whole_page(const struct block *block)
{
	return -(uintptr_t)block->bytes % PAGE;
}

static size_t whole_pages(const struct block *block)
{
	return (block->length - first_whole_page(block)) / PAGE * PAGE;
}

static uint8_t *map(const struct session *session, size_t length, int sharing)
{
	uint8_t *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

	REQUIRE(bytes != MAP_FAILED);
	return bytes;
}

static void allocate(const struct session *session, struct block *block)
{
	block->mapped = below(2);
	block->length = draw_length(block);
	block->bytes =
		block->mapped ? map(session, block->length, MAP_PRIVATE) : malloc(block->length);
	REQUIRE(block->bytes);
	paint(block, 0, block->length);
}

static void release(struct block *block)
{
	if (block->mapped)
		munmap(block->bytes, block->length);
	else
		free(block->bytes);
}

static void replace(const struct session *session, struct block *block)
{
	release(block);
	allocate(session, block);
	block->stale = true;
}

static void resize(const struct session *session, struct block *block)
{
	size_t before = block->length;

	if (block->mapped && own.vouched)
		return;
	block->length = draw_length(block);
	block->bytes = block->mapped ? mremap(block->bytes, before, block->length, MREMAP_MAYMOVE)
				     : realloc(block->bytes, block->length);
	REQUIRE(block->bytes && block->bytes != MAP_FAILED);
	paint(block, RDMUX_MIN(before, block->length), block->length);
	block->stale = true;
}

static void discard(const struct session *session, struct block *block)
{
	size_t start = first_whole_page(block);
	size_t length = (1 + below(whole_pages(block) / PAGE)) * PAGE;

	if (own.vouched)
		return;
	REQUIRE(!madvise(block->bytes + start, length, MADV_DONTNEED));
	memset(block->model + start, 0, length);
	block->stale = true;
}

static void toggle(const struct session *session, struct ibv_mr **mr, uint8_t *bytes, size_t length)
{
	if (*mr) {
		REQUIRE(!ibv_dereg_mr(*mr));
		*mr = NULL;
	} else {
		REQUIRE(*mr = ibv_reg_mr(own.pd, bytes, length, RC_ACCESS));
	}
}

static void toggle_registration(const struct session *session, struct block *block)
{
	toggle(session, &block->mr, block->bytes, block->length);
	block->stale = false;
}

static void toggle_registration_under_traffic(const struct session *session, struct block *block)
{
	toggle(session, &own.over_session, below(2) ? session->ground : session->local,
	       GROUND_BYTES);
}

static void make_usable(const struct session *session, struct block *block)
{
	while (!block->mr || block->stale)
		toggle_registration(session, block);
}

static void copy_by_rdma(const struct session *session, struct block *block)
{
	struct block *other = &own.blocks[(block - own.blocks + 1 + below(BLOCKS - 1)) % BLOCKS];
	size_t length = 1 + below(RDMUX_MIN(block->length, other->length));
	size_t here = below(block->length - length + 1), there = below(other->length - length + 1);
	bool writing = below(2);
	struct ibv_wc wc;

	make_usable(session, block);
	make_usable(session, other);

	struct ibv_sge sge = { (uintptr_t)block->bytes + here, length, block->mr->lkey };
	struct ibv_send_wr *refused;
	struct ibv_send_wr wr = { .opcode = writing ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
				  .sg_list = &sge,
				  .num_sge = 1,
				  .wr.rdma = { (uintptr_t)other->bytes + there, other->mr->rkey } };

	REQUIRE(!ibv_post_send(own.qps[0], &wr, &refused));
	for (uint64_t deadline = patience_from_now(); !ibv_poll_cq(own.cq, 1, &wc); usleep(50))
		REQUIRE(rdmux_now() < deadline);
	REQUIRE(wc.status == IBV_WC_SUCCESS);
	if (writing)
		memcpy(other->model + there, block->model + here, length);
	else
		memcpy(block->model + here, other->model + there, length);
}

static void check_blocks(const struct session *session, const char *chore)
{
	for (const struct block *block = own.blocks; block < own.blocks + BLOCKS; block++)
		if (memcmp(block->bytes, block->model, block->length))
			session_fail(session, "after %s, block %td differs from its model", chore,
				     block - own.blocks);
}

static void fork_a_scribbler(const struct session *session, struct block *block)
{
	pid_t child = fork();
	int status;

	if (!child) {
		check_blocks(session, "fork, in the child");
		for (unsigned i = 0; i < BLOCKS; i++)
			memset(own.blocks[i].bytes, 0, own.blocks[i].length);
		memset(session->ground, 0, GROUND_BYTES);
		memset(session->local, 0, ARENA_BYTES);
		_exit(0);
	}
	REQUIRE(child > 0 && waitpid(child, &status, 0) == child && !status);
}

static void *idle(void *unused)
{
	sem_wait(&own.idler_may_go);
	return NULL;
}

static void start_or_end_a_thread(const struct session *session, struct block *block)
{
	if (own.has_idler)
		REQUIRE(!sem_post(&own.idler_may_go) && !pthread_join(own.idler, NULL));
	else
		REQUIRE(!pthread_create(&own.idler, NULL, idle, NULL));
	own.has_idler = !own.has_idler;
}

static void *count_in_each_page(void *argument)
{
	const struct worker *worker = argument;
	const struct session *session = worker->session;

	for (uint32_t round = 0; !worker->stop; round++) {
		for (size_t at = 0; at < worker->length; at += PAGE) {
			volatile uint32_t *word = (uint32_t *)(worker->pages + at);

			REQUIRE(!round || *word == round - 1);
			*word = round;
		}
	}
	return NULL;
}

static void *read_directly(void *argument)
{
	const struct worker *worker = argument;
	const struct session *session = worker->session;
	size_t length = RDMUX_MIN(worker->length, FILE_BYTES);

	while (!worker->stop) {
		memset(worker->pages, 0, length);
		REQUIRE(pread(own.file, worker->pages, length, 0) == (ssize_t)length);
		REQUIRE(!memcmp(worker->pages, own.file_bytes, length));
	}
	return NULL;
}

/* Not a private futex, which the kernel would know by its address and not by its page. */
static void *await_futex(void *argument)
{
	const struct worker *worker = argument;
	const struct session *session = worker->session;

	while (!worker->stop)
		REQUIRE(!syscall(SYS_futex, worker->pages, FUTEX_WAIT, 0,
				 &(struct timespec){ .tv_sec = PATIENCE_SECONDS / 4 }) ||
			errno != ETIMEDOUT);
	return NULL;
}

static void register_beside_a_thread(const struct session *session, struct block *block)
{
	static void *(*const jobs[])(void *) = { count_in_each_page, read_directly, await_futex };
	void *(*job)(void *) = jobs[own.vouched ? 0 : below(RDMUX_COUNT(jobs))];
	struct worker worker = { session, block->bytes + first_whole_page(block),
				 whole_pages(block), false };
	_Atomic uint32_t *futex = (_Atomic uint32_t *)worker.pages;
	pthread_t thread;

	*futex = 0;
	REQUIRE(!pthread_create(&thread, NULL, job, &worker));
	for (size_t turns = 1 + below(3); turns; turns--) {
		usleep(below(300));
		toggle_registration(session, block);
	}
	worker.stop = true;
	if (job == await_futex) {
		*futex = 1;
		syscall(SYS_futex, futex, FUTEX_WAKE, 1);
	}
	REQUIRE(!pthread_join(thread, NULL));
	paint(block, 0, block->length);
}

void chores_do_one(const struct session *session)
{
	static const struct {
		const char *name;
		void (*run)(const struct session *session, struct block *block);
	} chores[] = {
		{ "a free", replace },
		{ "a realloc or mremap", resize },
		{ "MADV_DONTNEED", discard },
		{ "a registration", toggle_registration },
		{ "a registration under traffic", toggle_registration_under_traffic },
		{ "a registration beside a thread", register_beside_a_thread },
		{ "a write or read", copy_by_rdma },
		{ "a fork", fork_a_scribbler },
		{ "a thread's start or end", start_or_end_a_thread },
	};
	size_t chosen = below(RDMUX_COUNT(chores));

	chores[chosen].run(session, &own.blocks[below(BLOCKS)]);
	check_blocks(session, chores[chosen].name);
	session->pair->seats[session->side].chores++;
}

static void connect_to_ourselves(const struct session *session)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1,
					 .cap = { 1, 1, 1, 1, 0 } };

	REQUIRE((own.context = rc_open_device()) && (own.pd = ibv_alloc_pd(own.context)));
	REQUIRE(own.cq = init.send_cq = init.recv_cq =
			ibv_create_cq(own.context, 4, NULL, NULL, 0));
	for (int i = 0; i < 2; i++)
		REQUIRE(own.qps[i] = ibv_create_qp(own.pd, &init));
	for (int i = 0; i < 2; i++)
		REQUIRE(!rc_connect(
			own.qps[i], 0,
			(struct rc_address){ rc_lid(own.context), own.qps[!i]->qp_num, 0 }));
}

void chores_begin(const struct session *session)
{
	own.random = derive(~session->board->seed, 2 * session->pair_number + session->side);
	own.vouched = !strcmp(getenv("RDMUX_DIRECT"), "map");
	/* Or glibc would soon take every block from the heap. */
	mallopt(M_MMAP_THRESHOLD, LARGEST / 8);
	sem_init(&own.idler_may_go, 0, 0);
	connect_to_ourselves(session);
	for (unsigned i = 0; i < BLOCKS; i++) {
		own.blocks[i].model = map(session, LARGEST, MAP_SHARED);
		allocate(session, &own.blocks[i]);
	}
	REQUIRE((own.file = open("/proc/self/exe", O_RDONLY)) >= 0);
	REQUIRE(read(own.file, own.file_bytes, FILE_BYTES) == FILE_BYTES);
	/* Some file systems have no direct I/O. */
	REQUIRE(!fcntl(own.file, F_SETFL, O_DIRECT) || errno == EINVAL);
}

void chores_end(const struct session *session)
{
	if (own.has_idler)
		start_or_end_a_thread(session, NULL);
	for (unsigned i = 0; i < BLOCKS; i++)
		REQUIRE(!own.blocks[i].mr || !ibv_dereg_mr(own.blocks[i].mr));
	REQUIRE(!own.over_session || !ibv_dereg_mr(own.over_session));
	check_blocks(session, "the last deregistration");
	for (unsigned i = 0; i < BLOCKS; i++)
		release(&own.blocks[i]);
	REQUIRE(!ibv_destroy_qp(own.qps[0]) && !ibv_destroy_qp(own.qps[1]));
	REQUIRE(!ibv_destroy_cq(own.cq) && !ibv_dealloc_pd(own.pd) &&
		!ibv_close_device(own.context));
}
