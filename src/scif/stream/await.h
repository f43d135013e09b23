/* await.h: blocks the program's thread as a system call would. Call these with no lock held. */
#ifndef RDMUX_SCIF_STREAM_AWAIT_H
#define RDMUX_SCIF_STREAM_AWAIT_H

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

#include "scif/stream/nesting.h"

/* What poll reports for @fd now. Unlike poll, it is not a cancellation point. */
RDMUX_API short rdmux_descriptor_events(int fd, short events);

/*
 * Sleeps until poll has something to report for @fd, and returns that. Otherwise -ETIMEDOUT at
 * @deadline, which may be RDMUX_FOREVER, or -EINTR after a handler that lacks SA_RESTART.
 */
RDMUX_API int rdmux_await(int fd, short events, uint64_t deadline);

/* Before a sleep of the caller's own, which rdmux_nesting_enter follows. */
RDMUX_API void rdmux_prepare_to_sleep(void);

/* A wait that polls before it sleeps. It starts as zeros. */
struct rdmux_spin {
	unsigned rounds;
	uint64_t start;
};

/* Lets a moment pass, in which it may drive progress. False when it is time to sleep. */
RDMUX_API bool rdmux_spin_on(struct rdmux_spin *spin);

#endif
