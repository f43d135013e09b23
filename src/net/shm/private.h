/* private.h: what the files of a link within a host have in common. */
#ifndef RDMUX_NET_SHM_PRIVATE_H
#define RDMUX_NET_SHM_PRIVATE_H

#include "net/conn.h"
#include "net/shm/doorbell.h"
#include "net/shm/shm.h"

#define RDMUX_SHM_RING_BYTES (256u * 1024)

/* What one end shows to the other. */
struct rdmux_shm_end {
	/* Written after each run of packets, and read only by a peer that is short of room. */
	_Alignas(RDMUX_SHM_APART) _Atomic uint64_t head;
	/* Read after each packet, and seldom written. */
	_Alignas(RDMUX_SHM_APART) atomic_uint parked;
	atomic_uint wants_room;
	_Alignas(RDMUX_SHM_APART) uint8_t annex[RDMUX_SHM_ANNEX_BYTES];
};

/* The dialer is end 0 and writes to ring 0. */
struct rdmux_shm_segment {
	struct rdmux_shm_end ends[2];
	uint8_t rings[2][RDMUX_SHM_RING_BYTES];
};

struct rdmux_shm_conn {
	struct rdmux_conn conn;
	struct rdmux_shm_end *ours, *theirs;
	struct rdmux_doorbells *their_doorbells;
	unsigned their_bit;

	/* Sending. */
	struct rdmux_ring_writer out;
	_Atomic uint64_t their_head; /* as last read; park looks at it too */
	struct rdmux_payload_copier copier;
	uint8_t reserved_head[RDMUX_CONN_HEAD_MAX];

	/* Receiving. */
	struct rdmux_ring_cursor in;
	uint32_t peeked;
	uint32_t unshown; /* bytes that have been consumed since the peer was told */
	bool hung_up;

	/* The handshake. */
	const struct rdmux_shm_self *self;
	struct rdmux_shm_segment *segment;
	int segment_fd, pool_fd;
	unsigned bit;
	bool dialer, hello_sent, hello_heard;
	struct rdmux_shm_extras extras;
};

static inline struct rdmux_shm_conn *rdmux_shm_conn(struct rdmux_conn *conn)
{
	return rdmux_container_of(conn, struct rdmux_shm_conn, conn);
}

extern const struct rdmux_conn_ops rdmux_shm_ops;

int rdmux_shm_handshake(struct rdmux_conn *conn);
void rdmux_shm_close(struct rdmux_conn *conn, bool inherited);

#endif
