/*
 * stream.h: the inside of a TCP connection. A frame travels as its length, in four little-endian
 * bytes, and then its bytes.
 *
 * Threading: output belongs to conn.h's sending lock and the rest to its other lock, but for the
 *            two atomics, through which the sender informs the receiver.
 */
#ifndef RDMUX_TRANSPORT_TCP_STREAM_H
#define RDMUX_TRANSPORT_TCP_STREAM_H

#include <stdatomic.h>

#include "transport/tcp/greeting.h"
#include "transport/tcp/socket.h"

#define RDMUX_STREAM_PREFIX sizeof(uint32_t)
#define RDMUX_STREAM_PIECE ((size_t)256 << 10)
#define RDMUX_STREAM_FRAME_MAX (RDMUX_CONN_HEAD_MAX + RDMUX_STREAM_PIECE)
/* So many bytes of small frames share a system call. */
#define RDMUX_STREAM_BATCH ((size_t)64 << 10)
/* From this size on, a system call of its own costs a frame less than a copy. */
#define RDMUX_STREAM_LARGE ((size_t)16 << 10)
#define RDMUX_STREAM_OUTPUT (RDMUX_STREAM_BATCH + RDMUX_STREAM_PREFIX + RDMUX_STREAM_FRAME_MAX)

struct rdmux_stream_output {
	uint8_t *bytes;
	size_t start, end;   /* what the socket has yet to take */
	bool refused;        /* it took less than it was last offered */
	atomic_bool waiting; /* start != end */
	atomic_int error;
};

struct rdmux_stream_input {
	uint8_t *bytes;
	size_t start, end;             /* what has been read, but not handed out */
	struct rdmux_conn_frame frame; /* its length is 0 between frames */
	bool after_large;              /* the last frame was large, so the next may well be */
	bool drained;                  /* the last read emptied the socket */
	int error;
};

struct rdmux_stream {
	struct rdmux_conn conn;
	struct rdmux_stream_input input;
	struct rdmux_stream_output output;
	struct rdmux_silence silence;
	struct rdmux_greeting greeting;
};

static inline struct rdmux_stream *rdmux_stream_of(struct rdmux_conn *conn)
{
	return rdmux_container_of(conn, struct rdmux_stream, conn);
}

/* output.c and input.c: the operations of conn.h that have these names. */
uint8_t *rdmux_stream_reserve(struct rdmux_conn *conn, size_t length);
void rdmux_stream_commit(struct rdmux_conn *conn, size_t head, const struct iovec *payload,
			 unsigned count);
bool rdmux_stream_flush(struct rdmux_conn *conn);

int rdmux_stream_peek(struct rdmux_conn *conn, struct rdmux_conn_frame *frame);
ssize_t rdmux_stream_pull(struct rdmux_conn *conn, const struct iovec *into, unsigned count);
void rdmux_stream_consume(struct rdmux_conn *conn);
bool rdmux_stream_park(struct rdmux_conn *conn);
void rdmux_stream_ready(struct rdmux_conn *conn, uint32_t events);

#endif
