#include "cm/fork_warning.h"

#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#include "cm/connection.h"
#include "util/clock.h"
#include "util/log.h"

/* A parent that exits this soon after a fork has handed its work to the child. */
#define HANDING_OVER RDMUX_SECOND

static uint64_t forked_at; /* while listening, or 0 */
static uint16_t port;

static void explain(const char *event)
{
	rdmux_explain("%s, but the listener on port %u does not follow a fork; listen after it",
		      event, port);
	forked_at = 0;
}

static _Unwind_Reason_Code find_daemon(struct _Unwind_Context *frame, void *found)
{
	*(bool *)found = _Unwind_GetRegionStart(frame) == (uintptr_t)daemon;
	return *(bool *)found ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* After daemon() the parent runs no code of ours, and the child may have no stderr. */
void rdmux_fork_warning_prepare(void)
{
	const struct rdmux_listener *listener = rdmux_listener_oldest();
	bool by_daemon = false;

	if (!listener)
		return;
	port = listener->port;
	forked_at = rdmux_now();
	_Unwind_Backtrace(find_daemon, &by_daemon);
	if (by_daemon)
		explain("the program calls daemon()");
}

void rdmux_fork_warning_at_exit(void)
{
	siginfo_t ended = { 0 };

	if (forked_at && rdmux_now() - forked_at < HANDING_OVER && rdmux_listener_oldest() &&
	    !waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) && !ended.si_pid)
		explain("the process exits and leaves a child");
}

void rdmux_fork_warning_at_wait(void)
{
	if (forked_at)
		explain("a child of fork waits for events");
}
