#include "engine/dedicated/await.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engine/progress/progress.h"
#include "engine/progress/timer.h"
#include "util/clock.h"

/* An answer from another core comes within these, and must find us looking at nothing else. */
#define QUICK_ROUNDS 64
#define GIVE_WAY_AFTER (50 * RDMUX_MICROSECOND)
/* Longer than a sleeping peer takes to wake, or two processes would take turns to sleep. */
#define SLEEP_AFTER (300 * RDMUX_MICROSECOND)

bool rdmux_spin_on(struct rdmux_spin *spin)
{
	if (spin->rounds < QUICK_ROUNDS) {
		spin->rounds++;
		rdmux_cpu_relax();
		return true;
	}

	uint64_t now = rdmux_now();

	/* While the peer's copies keep coming, so may its answer. */
	if (rdmux_progress() || !spin->start)
		spin->start = now;
	if (now - spin->start > GIVE_WAY_AFTER)
		sched_yield();
	return now - spin->start < SLEEP_AFTER;
}

static int poll_until(struct pollfd *list, unsigned count, uint64_t deadline, const sigset_t *mask)
{
	uint64_t now = deadline ? rdmux_now() : 0;
	uint64_t left = deadline > now ? deadline - now : 0;
	struct timespec timeout = { left / RDMUX_SECOND, left % RDMUX_SECOND };
	long ready = syscall(SYS_ppoll, list, count, deadline == RDMUX_FOREVER ? NULL : &timeout,
			     mask, (NSIG - 1) / 8);

	return ready < 0 ? -errno : (int)ready;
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

int rdmux_await(int fd, short events, uint64_t deadline)
{
	struct pollfd list[] = { { .fd = fd, .events = events }, { .events = POLLIN } };
	int ready = 1;

	rdmux_progress_hand_over();
	while (ready > 0 && !list[0].revents) {
		sigset_t mask;

		pthread_sigmask(SIG_BLOCK, NULL, &mask);
		list[1].fd = divert_restarting_signals(&mask);
		ready = poll_until(list, RDMUX_COUNT(list), deadline, &mask);
		if (list[1].fd >= 0)
			syscall(SYS_close, list[1].fd);
	}
	if (ready < 0)
		return ready;
	return ready ? list[0].revents : -ETIMEDOUT;
}
