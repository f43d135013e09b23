#include "scif/stream/await.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "core/progress.h"
#include "runtime/timer.h"
#include "util/clock.h"
#include "util/system.h"

/* An answer from another core comes within these, and must find us looking at nothing else. */
#define QUICK_ROUNDS 64
#define GIVE_WAY_AFTER (50 * RDMUX_MICROSECOND)
/* Longer than a sleeping peer takes to wake, or two processes would take turns to sleep. */
#define SLEEP_AFTER (300 * RDMUX_MICROSECOND)
/* A yield that takes this long has let another run, which may be the peer: next time, at once. */
#define SHORTEST_TURN (3 * RDMUX_MICROSECOND)
/*
 * And this long, one that uses its whole time slice. A sleeper gets the core back from that as soon
 * as it is woken, so for a while we do not poll at all.
 */
#define LONG_TURN (500 * RDMUX_MICROSECOND)
#define TURNS_TO_SLEEP 32
#define LONGEST_SLEEPING (200 * RDMUX_MILLISECOND)

RDMUX_PER_THREAD struct rdmux_nesting rdmux_nesting;

RDMUX_APART bool rdmux_spin_on(struct rdmux_spin *spin)
{
	static RDMUX_PER_THREAD struct {
		bool shared;
		uint64_t busy_until;
	} core;

	if (spin->rounds < QUICK_ROUNDS) {
		spin->rounds++;
		rdmux_cpu_relax();
		return true;
	}

	uint64_t now = rdmux_now();

	if (now < core.busy_until || rdmux_is_nested())
		return false;

	/* While the peer's copies keep coming, so may its answer. */
	bool worked = rdmux_progress(0);

	if (worked || !spin->start)
		spin->start = now;
	if (!worked && (core.shared || now - spin->start > GIVE_WAY_AFTER)) {
		sched_yield();

		uint64_t away = rdmux_now() - now;

		core.shared = away > SHORTEST_TURN;
		if (away > LONG_TURN)
			core.busy_until = now + RDMUX_MIN(away * TURNS_TO_SLEEP, LONGEST_SLEEPING);
	}
	return now - spin->start < SLEEP_AFTER;
}

static int poll_until(struct pollfd *list, unsigned count, uint64_t deadline, const sigset_t *mask)
{
	uint64_t now = deadline ? rdmux_now() : 0;
	uint64_t left = deadline > now ? deadline - now : 0;
	struct timespec timeout = { left / RDMUX_SECOND, left % RDMUX_SECOND };

	return (int)rdmux_system_result(syscall(SYS_ppoll, list, count,
						deadline == RDMUX_FOREVER ? NULL : &timeout, mask,
						(NSIG - 1) / 8));
}

short rdmux_descriptor_events(int fd, short events)
{
	struct pollfd entry = { .fd = fd, .events = events };

	while (poll_until(&entry, 1, 0, NULL) == -EINTR)
		;
	return entry.revents;
}

/*
 * The kernel never restarts poll, and does not say which signal ended it. So the signals that
 * restart calls are added to @mask, and end the wait through the descriptor that is returned.
 */
static int divert_restarting_signals(sigset_t *mask)
{
	sigset_t restarting;

	sigemptyset(&restarting);
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;

		if (!sigismember(mask, number) && !sigaction(number, NULL, &action) &&
		    action.sa_flags & SA_RESTART && action.sa_handler != SIG_DFL &&
		    action.sa_handler != SIG_IGN)
			sigaddset(&restarting, number);
	}

	int fd = sigisemptyset(&restarting) ? -1 : signalfd(-1, &restarting, SFD_CLOEXEC);

	if (fd >= 0)
		sigorset(mask, mask, &restarting);
	return fd;
}

void rdmux_prepare_to_sleep(void)
{
	if (!rdmux_is_nested())
		rdmux_progress_hand_over(0);
	rdmux_nesting_leave();
}

int rdmux_await(int fd, short events, uint64_t deadline)
{
	struct pollfd list[] = { { .fd = fd, .events = events }, { .events = POLLIN } };
	int ready = 1;

	rdmux_prepare_to_sleep();
	while (ready > 0 && !list[0].revents) {
		sigset_t mask;

		pthread_sigmask(SIG_BLOCK, NULL, &mask);
		list[1].fd = divert_restarting_signals(&mask);
		ready = poll_until(list, RDMUX_COUNT(list), deadline, &mask);
		rdmux_system_close(list[1].fd);
	}
	rdmux_nesting_enter();
	if (ready < 0)
		return ready;
	return ready ? list[0].revents : -ETIMEDOUT;
}
