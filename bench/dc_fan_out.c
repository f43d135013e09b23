/*
 * usage: dc_fan_out TARGETS COUNT SENDER_CORE RECEIVER_CORE
 *
 * One DC initiator sends COUNT messages of 8 bytes to TARGETS targets in turn, and prints the
 * seconds that one takes. The targets share a second process, a CQ and an SRQ.
 */
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "dc_example.h"
#include "util/clock.h"

#define MOST_TARGETS 1000
#define RECEIVES 512
#define SENDS 128
#define SIGNAL_EVERY 32
#define POLL_BATCH 16
/* Messages before the clock starts. */
#define WARM_UP 10240
#define ACCESS_KEY 1

struct plan {
	unsigned long targets, count;
	uint32_t numbers[MOST_TARGETS];
};

static struct device start_on_core(const char *core)
{
	cpu_set_t cores;

	CPU_ZERO(&cores);
	CPU_SET(strtoul(core, NULL, 10), &cores);
	REQUIRE(!sched_setaffinity(0, sizeof(cores), &cores));
	return device_open(sizeof(uint64_t));
}

/* How many completions came, all of them good. */
static int poll_successes(struct ibv_cq *cq)
{
	struct ibv_wc completions[POLL_BATCH];
	int found = ibv_poll_cq(cq, POLL_BATCH, completions);

	REQUIRE(found >= 0);
	for (int i = 0; i < found; i++)
		REQUIRE(completions[i].status == IBV_WC_SUCCESS);
	return found;
}

static void post_receives(const struct device *device, struct ibv_srq *srq, int count)
{
	struct ibv_sge word = { (uintptr_t)device->memory, sizeof(uint64_t), device->region->lkey };
	struct ibv_recv_wr request = { .sg_list = &word, .num_sge = 1 }, *refused;

	while (count--)
		REQUIRE(!ibv_post_srq_recv(srq, &request, &refused));
}

static void run_targets(struct device device, struct plan *plan, int to_sender)
{
	struct ibv_srq_init_attr queue = { .attr = { .max_wr = RECEIVES, .max_sge = 1 } };
	struct ibv_exp_dct_init_attr attr = {
		.pd = device.pd,
		.cq = ibv_create_cq(device.context, RECEIVES, NULL, NULL, 0),
		.srq = ibv_create_srq(device.pd, &queue),
		.dc_key = ACCESS_KEY,
		.port = DEVICE_PORT,
		.min_rnr_timer = 1,
		.mtu = device.port.active_mtu,
	};

	for (unsigned long i = 0; i < plan->targets; i++) {
		struct ibv_exp_dct *target = ibv_exp_create_dct(device.context, &attr);

		REQUIRE(target);
		plan->numbers[i] = target->dct_num;
	}
	post_receives(&device, attr.srq, RECEIVES);
	REQUIRE(write(to_sender, plan, sizeof(*plan)) == sizeof(*plan));
	for (unsigned long received = 0; received < WARM_UP + plan->count;) {
		int found = poll_successes(attr.cq);

		post_receives(&device, attr.srq, found);
		received += found;
	}
}

static void send_in_turn(struct ibv_qp *qp, struct ibv_ah *ah, const struct plan *plan,
			 unsigned long count)
{
	unsigned long posted = 0, completed = 0, next = 0;
	struct ibv_sge word = { .addr = (uintptr_t)&posted, .length = sizeof(posted) };
	struct ibv_exp_send_wr *refused;
	struct ibv_exp_send_wr request = {
		.sg_list = &word,
		.num_sge = 1,
		.exp_opcode = IBV_EXP_WR_SEND,
		.dc = { .ah = ah, .dct_access_key = ACCESS_KEY },
	};

	while (completed < count) {
		while (posted < count && posted - completed < SENDS) {
			request.dc.dct_number = plan->numbers[next];
			next = next + 1 < plan->targets ? next + 1 : 0;
			request.exp_send_flags = IBV_EXP_SEND_INLINE;
			if (++posted % SIGNAL_EVERY == 0 || posted == count)
				request.exp_send_flags |= IBV_EXP_SEND_SIGNALED;
			REQUIRE(!ibv_exp_post_send(qp, &request, &refused));
		}
		completed += (unsigned long)poll_successes(qp->send_cq) * SIGNAL_EVERY;
	}
}

static double run_initiator(struct device device, const struct plan *plan)
{
	struct ibv_ah_attr route = { .dlid = device.port.lid, .port_num = DEVICE_PORT };
	struct ibv_ah *ah = ibv_create_ah(device.pd, &route);
	struct ibv_qp *qp = initiator_create(&device, SENDS, sizeof(uint64_t));

	REQUIRE(ah);
	send_in_turn(qp, ah, plan, WARM_UP);

	uint64_t start = rdmux_now();

	send_in_turn(qp, ah, plan, plan->count);
	return (double)(rdmux_now() - start) / RDMUX_SECOND / (double)plan->count;
}

int main(int argc, char **argv)
{
	struct plan plan = { 0 };
	int ends[2], status;

	if (argc == 5) {
		plan.targets = strtoul(argv[1], NULL, 10);
		plan.count = strtoul(argv[2], NULL, 10);
	}
	if (!plan.targets || plan.targets > MOST_TARGETS || !plan.count)
		errx(2, "usage: dc_fan_out TARGETS COUNT CORE CORE, with 1 to %d targets",
		     MOST_TARGETS);
	REQUIRE(!pipe(ends));

	pid_t receiver = fork();

	REQUIRE(receiver >= 0);
	if (!receiver) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		run_targets(start_on_core(argv[4]), &plan, ends[1]);
		return 0;
	}
	close(ends[1]);
	REQUIRE(read(ends[0], &plan, sizeof(plan)) == sizeof(plan));
	printf("%.6g\n", run_initiator(start_on_core(argv[3]), &plan));
	REQUIRE(wait(&status) == receiver && status == 0);
	return 0;
}
