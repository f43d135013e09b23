/*
 * nesting.h: tells a call that it is *nested*: made by a signal handler, while its thread is awake
 * in another SCIF call.
 *
 * Holding signals back would cost two system calls. So the call beneath may hold any lock, ours or
 * the allocator's, and a nested call takes none, and drives no progress. A call that sleeps holds
 * only its turn on the stream (bytes.c), and does not count.
 */
#ifndef RDMUX_SCIF_STREAM_NESTING_H
#define RDMUX_SCIF_STREAM_NESTING_H

#include <stdatomic.h>
#include <stdbool.h>

#include "util/compiler.h"

extern RDMUX_API RDMUX_PER_THREAD struct rdmux_nesting {
	unsigned depth;         /* a handler leaves it as it found it */
	void (*deferred)(void); /* what a nested call has left until the thread holds no lock */
} rdmux_nesting;

/* A handler sees the accesses before this done, and none of those after it. */
static inline void rdmux_handler_fence(void)
{
	atomic_signal_fence(memory_order_seq_cst);
}

static inline bool rdmux_is_nested(void)
{
	return rdmux_unlikely(rdmux_nesting.depth > 1);
}

/* A call begins, or wakes. */
static inline void rdmux_nesting_enter(void)
{
	rdmux_nesting.depth++;
	rdmux_handler_fence();
}

/* A call ends, or is about to sleep. */
static inline void rdmux_nesting_leave(void)
{
	for (;;) {
		rdmux_handler_fence();
		rdmux_nesting.depth--;
		rdmux_handler_fence();

		void (*work)(void) = rdmux_nesting.deferred;

		if (rdmux_likely(!work) || rdmux_nesting.depth)
			return;
		rdmux_nesting_enter();
		rdmux_nesting.deferred = NULL;
		work();
	}
}

#endif
