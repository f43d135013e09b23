/* private.h: the inside of a stream. */
#ifndef RDMUX_SCIF_STREAM_PRIVATE_H
#define RDMUX_SCIF_STREAM_PRIVATE_H

#include <pthread.h>

#include "runtime/status.h"
#include "scif/stream/byte_ring.h"
#include "scif/stream/stream.h"
#include "util/list.h"

/* What one end shows to the other. */
struct rdmux_stream_board {
	_Alignas(RDMUX_CACHE_LINE) atomic_uint closes;
	atomic_bool has_owner;
	struct rdmux_stream_owner owner;
};

/* The caller is end 0, and sends into ring 0. */
struct rdmux_stream_segment {
	struct rdmux_stream_board boards[2];
	struct rdmux_byte_ring rings[2];
};

struct rdmux_stream_direction {
	_Alignas(RDMUX_CACHE_LINE) pthread_mutex_t lock; /* held for a whole call */
	struct rdmux_byte_cursor cursor;
};

/* What the processes that hold one end have in common, through fork. The peer does not map it. */
struct rdmux_stream_end {
	struct rdmux_stream_direction sending, receiving;
	_Alignas(RDMUX_CACHE_LINE) atomic_bool owned;
	atomic_int ended;    /* 0, or the error */
	atomic_uint holders; /* processes; one that is killed or calls exec is never taken off */
};

struct rdmux_stream {
	struct rdmux_stream_end *end;

	/* On a host. */
	struct rdmux_stream_segment *segment;
	struct rdmux_byte_ring *out, *in;
	struct rdmux_stream_board *ours, *theirs;
	_Atomic uint64_t checked_at; /* the tick and the peer's closes, at the last check */

	/* Between hosts: a second connection, in which each owner leaves its address. */
	int aside;
	ino_t aside_inode;
	struct lingering *_Atomic lingering; /* changes under the engine lock, as does the next */
	bool left;

	/* For signal handlers. */
	struct transfer *sending; /* under the lock of its direction */
	atomic_int severed;       /* a descriptor that was closed under a call, or -1 */
	atomic_int spare;         /* a copy of it that waits to linger, if not negative */

	/* Written under the lock of their direction. */
	_Atomic uint64_t sends, bytes_sent, bytes_received;
	struct rdmux_status_stream *shown; /* a copy of them */

	/* Under the engine lock. */
	struct rdmux_list node;
};

/* Translates a socket's error, and remembers it if it is the end of the stream. */
int rdmux_stream_failed(struct rdmux_stream *stream, int err);

/* For linger.c, under the engine lock. A byte beside the stream says that nobody reads it. */
void rdmux_stream_say_goodbye(const struct rdmux_stream *stream);
void rdmux_stream_leave_all(void);

/* Has the peer said so, while its own last bytes keep the stream open? */
bool rdmux_stream_heard_goodbye(const struct rdmux_stream *stream);

#endif
