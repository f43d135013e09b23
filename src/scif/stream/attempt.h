/*
 * attempt.h: a send or receive on a socket that a signal handler can take over.
 *
 * The handler cannot tell whether the code beneath it has made its system call yet. But sendmmsg
 * and recvmmsg read their request from memory, and leave their result there. So the handler empties
 * the request, and counts the result: the bytes have moved once, or will not.
 */
#ifndef RDMUX_SCIF_STREAM_ATTEMPT_H
#define RDMUX_SCIF_STREAM_ATTEMPT_H

#include <stdatomic.h>
#include <stdint.h>
#include <sys/socket.h>

struct rdmux_attempt {
	struct mmsghdr request;
	struct iovec bytes;
	_Atomic uint64_t *count; /* of the bytes that have moved */
	uint64_t before;         /* the count when it began */
};

/* Decide what to move after this, and then finish. */
void rdmux_attempt_begin(struct rdmux_attempt *attempt, _Atomic uint64_t *count);

/*
 * Makes @call, SYS_sendmmsg or SYS_recvmmsg, unless @length is 0. It never waits, and is no
 * cancellation point. Returns 0 or -errno, which is -ECONNRESET at the end of the input.
 */
int rdmux_attempt_finish(struct rdmux_attempt *attempt, long call, int fd, const uint8_t *bytes,
			 size_t length);

/* For a handler: ends the attempt beneath it, if there is one. */
void rdmux_attempt_take_over(void);

#endif
