/* What users report of the stock providers: containers, signals, and what a process leaves. */
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mount.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ofi/reports_child.h"
#include "refuse.h"

/* Both sides call this. Each operation of one is served by the other, @first going first. */
static void use_every_operation(struct side *side, fi_addr_t peer, bool first)
{
	uint8_t *written = pattern(LONG, 9), *back = calloc(1, LONG);
	uint64_t *target = calloc(1, LONG + sizeof(*target)), addend = 5, before = 1;
	struct fid_mr *mr = expose(side, target, LONG + sizeof(*target));

	for (int turn = 0; turn < 2; turn++)
		(turn == first ? receive_pattern : send_pattern)(side, peer, LONG, 1);
	OK(fi_write(side->ep, written, LONG, NULL, peer, sizeof(*target), KEY, NULL));
	OK(fi_read(side->ep, back, LONG, NULL, peer, sizeof(*target), KEY, NULL));
	OK(fi_fetch_atomic(side->ep, &addend, 1, NULL, &before, NULL, peer, 0, KEY, FI_UINT64,
			   FI_SUM, NULL));
	for (int i = 0; i < 3; i++)
		completion(side->tx);
	send_pattern(side, peer, 8, 2);
	receive_pattern(side, peer, 8, 2);
	OK(memcmp(target + 1, written, LONG));
	OK(memcmp(back, written, LONG));
	assert_int_equal(before, 0);
	assert_int_equal(target[0], addend);
	OK(fi_close(&mr->fid));
	free(target);
	free(written);
	free(back);
}

static void answer_every_operation(struct side *side)
{
	use_every_operation(side, side->peer, false);
}

static void work_with_child(struct side *side, void (*prepare)(void))
{
	struct child child = child_start(
		side, (struct role){ .prepare = prepare, .play = answer_every_operation });

	use_every_operation(side, child.address, true);
	child_finish(&child);
}

static void note_signal(int number)
{
}

/* This must be the first test, so that it sees the provider load. */
static void the_programs_signal_handlers_stay_its_own(void **state)
{
	const struct sigaction ours = { .sa_handler = note_signal, .sa_flags = SA_RESTART };
	struct sigaction before[NSIG], now;
	bool taken[NSIG] = { false };
	sigset_t child_ended;
	struct side side;

	for (int number = 1; number < NSIG; number++)
		taken[number] = !sigaction(number, &ours, &before[number]);
	/* Its handler would cut a wait short. */
	sigemptyset(&child_ended);
	sigaddset(&child_ended, SIGCHLD);
	OK(sigprocmask(SIG_BLOCK, &child_ended, NULL));
	side_open(&side, FI_EP_RDM, 0);
	work_with_child(&side, NULL);
	OK(sigprocmask(SIG_UNBLOCK, &child_ended, NULL));
	for (int number = 1; number < NSIG; number++) {
		if (!taken[number])
			continue;
		OK(sigaction(number, &before[number], &now));
		assert_true(now.sa_handler == note_signal);
	}
	assert_true(taken[SIGINT] && taken[SIGTERM] && taken[SIGSEGV] && taken[SIGBUS]);
	side_close(&side);
}

static void refuse_attaching(void)
{
	OK(refuse_system_call(SYS_process_vm_readv));
	OK(refuse_system_call(SYS_process_vm_writev));
}

static void every_operation_works_where_cross_memory_attach_is_denied(void **state)
{
	work_with_child(*state, NULL);
	work_with_child(*state, refuse_attaching);
	work_with_child(*state, NULL);
}

static void shrink_dev_shm(void)
{
	OK(unshare(CLONE_NEWNS));
	OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k"));
}

static void a_container_needs_no_room_in_dev_shm(void **state)
{
	work_with_child(*state, shrink_dev_shm);
}

static void hold_everything(struct side *side)
{
	expose(side, pattern(LONG, 0), LONG);
	send_pattern(side, side->peer, LONG, 1);
	sleep_forever(side);
}

static size_t things_on_the_host(void)
{
	struct shm_info system_v;

	assert_true(shmctl(0, SHM_INFO, (struct shmid_ds *)&system_v) >= 0);
	return entries_in("/dev/shm") + entries_in("/run") + entries_in(".") + system_v.used_ids;
}

static void a_killed_process_leaves_nothing_in_the_way_of_the_next(void **state)
{
	struct side *side = *state;
	size_t before = things_on_the_host();
	struct sockaddr_in name;

	for (int run = 0; run < 3; run++) {
		struct child child = child_start(
			side, (struct role){ .name = run ? &name : NULL, .play = hold_everything });

		name = child.name;
		receive_pattern(side, FI_ADDR_UNSPEC, LONG, 1);
		child_kill(&child);
		assert_int_equal(things_on_the_host(), before);
	}
}

enum {
	ROUNDS = 300
};

/* The usual event loop: read, and only when fi_trywait allows it, sleep in epoll. */
static void receive_in_event_loop(struct side *side, int epoll, uint32_t expected)
{
	struct fid *cq = &side->rx->fid;
	struct fi_cq_tagged_entry entry;
	struct epoll_event event;
	uint32_t got;

	OK(fi_recv(side->ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, NULL));
	while (fi_cq_read(side->rx, &entry, 1) != 1)
		if (fi_trywait(side->fabric, &cq, 1) != -FI_EAGAIN)
			assert_int_equal(epoll_wait(epoll, &event, 1, PATIENCE_MS), 1);
	assert_int_equal(got, expected);
}

/* The delays vary, so that messages arrive before, during and after fi_trywait. */
static void play_rounds(struct side *side, fi_addr_t peer, bool first, uint32_t events)
{
	int epoll = epoll_create1(0), descriptor;
	unsigned seed = first;

	OK(fi_control(&side->rx->fid, FI_GETWAIT, &descriptor));
	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){ .events = events }));
	for (uint32_t round = 0; round < ROUNDS; round++) {
		if (round % 2 == first) {
			receive_in_event_loop(side, epoll, round);
			continue;
		}
		if (rand_r(&seed) % 2)
			usleep(rand_r(&seed) % 300);
		OK(fi_inject(side->ep, &round, sizeof(round), peer));
	}
	close(epoll);
}

static void answer_edge_triggered(struct side *side)
{
	play_rounds(side, side->peer, false, EPOLLIN | EPOLLET);
}

static void trywait_with_epoll_loses_no_wake_up(void **state)
{
	struct child child = child_start(*state, (struct role){ .play = answer_edge_triggered });

	play_rounds(*state, child.address, true, EPOLLIN);
	child_finish(&child);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_programs_signal_handlers_stay_its_own),
		SERVER_TEST(every_operation_works_where_cross_memory_attach_is_denied),
		SERVER_TEST(a_container_needs_no_room_in_dev_shm),
		SERVER_TEST(a_killed_process_leaves_nothing_in_the_way_of_the_next),
		SERVER_TEST(trywait_with_epoll_loses_no_wake_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
