/* verbs.c: what each of many regions or QPs costs, and what registration costs the bystanders. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "growth/growth.h"
#include "queue_pair.h"
#include "require.h"
#include "util/clock.h"
#include "util/compiler.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
#define REGIONS_AMONG_DESCRIPTORS 200

struct buffer {
	uint8_t *bytes;
	struct ibv_mr *region;
};

/* A hole after each keeps it a mapping of its own. */
static struct buffer *map_buffers(struct bare_job job)
{
	struct buffer *buffers = calloc(job.count, sizeof(*buffers));
	uint8_t *bytes = bare_map(2 * job.size * job.count, MAP_PRIVATE);

	REQUIRE(buffers);
	for (uint64_t i = 0; i < job.count; i++) {
		buffers[i].bytes = bytes + 2 * i * job.size;
		munmap(buffers[i].bytes + job.size, job.size);
	}
	return buffers;
}

static void register_all(struct ibv_pd *domain, struct buffer *buffers, struct bare_job job)
{
	for (uint64_t i = 0; i < job.count; i++)
		REQUIRE(buffers[i].region = ibv_reg_mr(domain, buffers[i].bytes, job.size, ACCESS));
}

static double deregister_all(struct buffer *buffers, struct bare_job job, uint64_t start)
{
	for (uint64_t i = 0; i < job.count; i++)
		REQUIRE(!ibv_dereg_mr(buffers[i].region));

	double seconds = bare_seconds_since(start);

	free(buffers);
	return seconds / (double)job.count;
}

double growth_register(struct bare_job job)
{
	struct ibv_pd *domain = open_domain();
	struct buffer *buffers = map_buffers(job);
	uint64_t start = rdmux_now();

	register_all(domain, buffers, job);
	return deregister_all(buffers, job, start);
}

double growth_register_among_descriptors(struct bare_job job)
{
	growth_allow_descriptors();
	for (uint64_t i = 0; i < job.count; i++)
		REQUIRE(open("/dev/null", O_RDONLY) >= 0);
	return growth_register((struct bare_job){ job.size, REGIONS_AMONG_DESCRIPTORS });
}

double growth_deregister_freed(struct bare_job job)
{
	struct ibv_pd *domain = open_domain();
	struct buffer *buffers = map_buffers(job);

	register_all(domain, buffers, job);
	for (uint64_t i = 0; i < job.count; i++)
		munmap(buffers[i].bytes, job.size);
	return deregister_all(buffers, job, rdmux_now());
}

static struct ibv_qp *connect_to_ourselves(void)
{
	struct ibv_qp *qp = create_queue_pair(open_domain());

	connect_queue_pair(qp, qp->qp_num);
	return qp;
}

static void complete(struct ibv_qp *qp, struct ibv_send_wr request)
{
	struct ibv_send_wr *refused;
	struct ibv_wc completion;

	request.send_flags = IBV_SEND_SIGNALED;
	REQUIRE(!ibv_post_send(qp, &request, &refused));
	do {
		while (!ibv_poll_cq(qp->send_cq, 1, &completion))
			;
		REQUIRE(completion.status == IBV_WC_SUCCESS);
	} while (completion.opcode == IBV_WC_RECV);
}

static double resident_bytes(void)
{
	char text[128] = "";
	int file = open("/proc/self/statm", O_RDONLY);

	REQUIRE(read(file, text, sizeof(text) - 1) > 0);
	close(file);
	return strtod(strchr(text, ' '), NULL) * getpagesize();
}

double growth_locked_memory(struct bare_job job)
{
	struct buffer *buffers = map_buffers(job);
	double before = resident_bytes();
	pthread_attr_t threads;

	/* One stack of the usual size would use up the usual `ulimit -l`. */
	REQUIRE(!pthread_attr_init(&threads) && !pthread_attr_setstacksize(&threads, 1 << 20));
	REQUIRE(!pthread_setattr_default_np(&threads) && !mlockall(MCL_FUTURE));

	struct ibv_qp *qp = connect_to_ourselves();

	register_all(qp->pd, buffers, job);
	for (const struct buffer *each = buffers; each < buffers + job.count; each++) {
		struct ibv_sge word = { (uintptr_t)buffers->bytes, 8, buffers->region->lkey };

		complete(qp, (struct ibv_send_wr){
				     .opcode = IBV_WR_RDMA_WRITE,
				     .sg_list = &word,
				     .num_sge = 1,
				     .wr.rdma = { (uintptr_t)each->bytes, each->region->rkey } });
	}
	free(buffers);
	return resident_bytes() - before;
}

double growth_destroy_qps(struct bare_job job)
{
	struct ibv_pd *domain = open_domain();
	struct ibv_cq *cq = ibv_create_cq(domain->context, (int)job.count, NULL, NULL, 0);
	struct ibv_qp_init_attr wanted = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp **qps = calloc(job.count, sizeof(struct ibv_qp *));

	REQUIRE(cq && qps);
	for (uint64_t i = 0; i < job.count; i++) {
		struct ibv_recv_wr receive = { 0 }, *refused;

		REQUIRE(qps[i] = ibv_create_qp(domain, &wanted));
		connect_queue_pair(qps[i], qps[i]->qp_num);
		REQUIRE(!ibv_post_recv(qps[i], &receive, &refused));
		REQUIRE(!ibv_modify_qp(qps[i], &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				       IBV_QP_STATE));
	}

	uint64_t start = rdmux_now();

	for (uint64_t i = 0; i < job.count; i++)
		REQUIRE(!ibv_destroy_qp(qps[i]));
	free(qps);
	return bare_seconds_since(start) / (double)job.count;
}

static atomic_bool stop;
static _Atomic uint64_t longest_send;

static void *send_until_stopped(void *unused)
{
	bare_go_to_peer_core();

	struct ibv_qp *qp = connect_to_ourselves();

	while (!stop) {
		struct ibv_recv_wr receive = { 0 }, *refused;
		uint64_t start = rdmux_now();

		REQUIRE(!ibv_post_recv(qp, &receive, &refused));
		complete(qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND });

		uint64_t time = rdmux_now() - start;

		if (time > longest_send)
			longest_send = time;
	}
	return NULL;
}

double growth_stall(struct bare_job job)
{
	struct ibv_pd *domain = open_domain();
	uint8_t *bytes = bare_map(job.size * job.count, MAP_PRIVATE);
	pthread_t thread;

	REQUIRE(!pthread_create(&thread, NULL, send_until_stopped, NULL));
	usleep(100000);
	longest_send = 0;
	REQUIRE(ibv_reg_mr(domain, bytes, job.size * job.count, ACCESS));
	usleep(1000);
	stop = true;
	pthread_join(thread, NULL);
	return (double)longest_send / RDMUX_SECOND;
}
