/*
 * private.h: the inside of a TCP connection. A packet travels behind four little-endian bytes,
 * which hold its length and, above that, for how long the connection had been idle when it was
 * sent.
 *
 * Threading: output belongs to conn.h's sending lock and the rest to its other lock, but for the
 *            two atomics, through which the sender informs the receiver.
 */
#ifndef RDMUX_NET_TCP_PRIVATE_H
#define RDMUX_NET_TCP_PRIVATE_H

#include <endian.h>
#include <stdatomic.h>
#include <string.h>

#include "net/tcp/handshake.h"
#include "net/tcp/socket.h"
#include "util/clock.h"

#define RDMUX_TCP_PREFIX sizeof(uint32_t)
#define RDMUX_TCP_LENGTH_BITS 19
#define RDMUX_TCP_IDLE_UNIT (125 * RDMUX_MILLISECOND)
#define RDMUX_TCP_FRAGMENT RDMUX_CONN_FRAGMENT_MAX
#define RDMUX_TCP_PACKET_MAX (RDMUX_CONN_HEAD_MAX + RDMUX_TCP_FRAGMENT)
/* So many bytes of small packets share a system call. */
#define RDMUX_TCP_BATCH ((size_t)64 << 10)
/* From this size on, a system call of its own costs a packet less than a copy. */
#define RDMUX_TCP_LARGE ((size_t)16 << 10)
#define RDMUX_TCP_OUTPUT (RDMUX_TCP_BATCH + RDMUX_TCP_PREFIX + RDMUX_TCP_PACKET_MAX)

struct rdmux_tcp_output {
	uint8_t *bytes;
	size_t start, end;   /* what the socket has yet to take */
	bool refused;        /* it took less than it was last offered */
	atomic_bool waiting; /* start != end */
	atomic_int error;
	uint64_t committed_at;
};

struct rdmux_tcp_input {
	uint8_t *bytes;
	size_t start, end;               /* what has been read, but not handed out */
	struct rdmux_conn_packet packet; /* its length is 0 between packets */
	size_t unread;                   /* of that packet, beyond what has been handed out */
	bool after_large;                /* the last packet was large, so the next may well be */
	bool drained;                    /* the last read emptied the socket */
	int error;
};

/* What has been read ahead after a delay. It comes before all that is still in the socket. */
struct rdmux_tcp_delayed {
	uint64_t heard_at; /* when bytes last arrived */
	bool holding;
	uint8_t *bytes; /* NULL unless there are some */
	size_t room, start, end;
	size_t next_packet; /* for look_ahead */
};

struct rdmux_tcp {
	struct rdmux_conn conn;
	struct rdmux_tcp_input input;
	struct rdmux_tcp_output output;
	struct rdmux_tcp_delayed delayed;
	struct rdmux_silence silence;
	struct rdmux_handshake handshake;
};

static inline struct rdmux_tcp *rdmux_tcp_of(struct rdmux_conn *conn)
{
	return rdmux_container_of(conn, struct rdmux_tcp, conn);
}

/* output.c and input.c: the operations of conn.h that have these names. */
uint8_t *rdmux_tcp_reserve(struct rdmux_conn *conn, size_t length);
void rdmux_tcp_commit(struct rdmux_conn *conn, size_t head, const struct iovec *payload,
		      unsigned count);
bool rdmux_tcp_flush(struct rdmux_conn *conn);

int rdmux_tcp_peek(struct rdmux_conn *conn, struct rdmux_conn_packet *packet);
ssize_t rdmux_tcp_pull(struct rdmux_conn *conn, const struct iovec *into, unsigned count);
void rdmux_tcp_consume(struct rdmux_conn *conn);
int rdmux_tcp_look_ahead(struct rdmux_conn *conn, struct rdmux_conn_packet *packet);
void rdmux_tcp_go_on(struct rdmux_conn *conn);
bool rdmux_tcp_park(struct rdmux_conn *conn);
void rdmux_tcp_ready(struct rdmux_conn *conn, uint32_t events);

#endif
