/* private.h: what the greeting and the frame calls of a shared-memory connection have in common. */
#ifndef RDMUX_NET_SHM_PRIVATE_H
#define RDMUX_NET_SHM_PRIVATE_H

#include "net/shm/bell.h"
#include "net/shm/payload.h"
#include "net/shm/ring.h"
#include "net/shm/shm.h"

/* Two lines, because processors fetch them in pairs. */
#define RDMUX_SHM_APART (2 * RDMUX_CACHE_LINE)

/* What one end shows to the other. */
struct rdmux_shm_end {
	/* Written after each run of frames, and read only by a peer that is waiting. */
	_Alignas(RDMUX_SHM_APART) _Atomic uint64_t head;
	_Atomic uint16_t note;
	/* Read after each frame, and seldom written. */
	_Alignas(RDMUX_SHM_APART) atomic_uint parked;
	atomic_uint wants_room;
	_Alignas(RDMUX_SHM_APART) uint8_t annex[RDMUX_SHM_ANNEX_BYTES];
};

/* The dialer is end 0 and produces into ring 0. */
struct rdmux_shm_segment {
	struct rdmux_shm_end ends[2];
	struct rdmux_ring rings[2];
};

struct rdmux_shm_conn {
	struct rdmux_conn conn;
	struct rdmux_shm_end *ours, *theirs;
	struct rdmux_bell *their_bell;
	unsigned their_bit;

	/* Sending. */
	struct rdmux_ring *out;
	uint64_t tail, limit;        /* a frame that ends by the limit needs no further thought */
	_Atomic uint64_t their_head; /* as last read; park looks at it too */
	struct rdmux_payload_copier copier;
	uint8_t reserved_head[RDMUX_CONN_HEAD_MAX];

	/* Receiving. */
	struct rdmux_ring *in;
	uint64_t head, head_shown;
	uint32_t peeked;
	uint16_t note_posted, note_read;
	bool hung_up;

	/* The greeting. */
	const struct rdmux_shm_self *self;
	struct rdmux_shm_segment *segment;
	int segment_fd;
	unsigned bit;
	bool dialer, hello_sent, hello_heard;
	struct rdmux_shm_extras extras;
};

static inline struct rdmux_shm_conn *rdmux_shm_conn(struct rdmux_conn *conn)
{
	return rdmux_container_of(conn, struct rdmux_shm_conn, conn);
}

extern const struct rdmux_conn_ops rdmux_shm_ops;

int rdmux_shm_greet(struct rdmux_conn *conn);
void rdmux_shm_close(struct rdmux_conn *conn, bool inherited);

#endif
