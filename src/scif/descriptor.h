/*
 * descriptor.h: the table from descriptors to endpoints.
 *
 * The program may dup or close a descriptor without telling us, so the socket's inode is what
 * identifies an endpoint, and the table only remembers the last answer.
 *
 * Threading: finding a known descriptor takes no lock. The table's lock comes before all others.
 *            A nested call (stream/nesting.h) may enter, leave, explain and close: it takes none.
 */
#ifndef RDMUX_SCIF_DESCRIPTOR_H
#define RDMUX_SCIF_DESCRIPTOR_H

#include "scif/endpoint.h"

/* The thread cannot be cancelled while it holds the lock. */
void rdmux_scif_lock(void);
void rdmux_scif_unlock(void);

static inline void rdmux_scif_guard_end(const bool *held)
{
	rdmux_scif_unlock();
}

/* Holds it to the end of the block. */
#define rdmux_scif_guard()                                                                         \
	const bool RDMUX_ON_EXIT(rdmux_scif_guard_end) = (rdmux_scif_lock(), true)

/* Takes over @endpoint and @fd, which may be the error that came instead of one. Returns @fd. */
int rdmux_scif_install(struct rdmux_scif_endpoint *endpoint, int fd);

/* Begins a call. -EBADF if @fd is not open, -ENOTTY if it is not an endpoint. */
int rdmux_scif_enter(struct rdmux_scif_call *call, int fd);

/*
 * The same without a system call. It is wrong only for a descriptor that was closed behind our back
 * since the last endpoint was made, so ask rdmux_scif_explain_failure before reporting one.
 */
int rdmux_scif_enter_quickly(struct rdmux_scif_call *call, int fd);
RDMUX_COLD int rdmux_scif_explain_failure(const struct rdmux_scif_call *call, int err);

void rdmux_scif_leave(const struct rdmux_scif_call *call);

/* A whole call: enters, does @work and leaves. Turns its count or -errno into the call's result. */
typedef int64_t rdmux_scif_work(const struct rdmux_scif_call *call, void *argument);
int64_t rdmux_scif_run(int fd, rdmux_scif_work *work, void *argument);

/* Has a handler closed the descriptor under this call? */
bool rdmux_scif_is_severed(const struct rdmux_scif_call *call);

/* Table lock. After a step of the port, which may have put another socket behind the descriptor. */
void rdmux_scif_set_state(const struct rdmux_scif_call *call, enum rdmux_scif_state state);

/* Table lock. Frees the endpoints that were closed behind our back; true if there were any. */
bool rdmux_scif_sweep(void);

#endif
