/*
 * frames.h: the frame calls of a shared-memory connection, for fast paths to inline, and the calls
 * that only such a connection has. The rules are those of conn.h.
 */
#ifndef RDMUX_NET_SHM_FRAMES_H
#define RDMUX_NET_SHM_FRAMES_H

#include "net/shm/private.h"

RDMUX_APART uint8_t *rdmux_shm_find_room(struct rdmux_shm_conn *shm, size_t length);
RDMUX_COLD void rdmux_shm_unpark_peer(struct rdmux_shm_conn *shm);
RDMUX_COLD void rdmux_shm_explain_end(struct rdmux_conn *conn, bool corrupt);

/* Where all of the frame goes, or NULL. */
static inline uint8_t *rdmux_shm_reserve(struct rdmux_conn *conn, size_t length)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	if (rdmux_unlikely(shm->tail + rdmux_ring_footprint(length) > shm->limit))
		return rdmux_shm_find_room(shm, length);
	return rdmux_ring_bytes(shm->out, shm->tail);
}

/* The fence pairs with the one in park: we see the flag, or the peer sees what we just stored. */
static inline bool rdmux_shm_peer_is_parked(const struct rdmux_shm_conn *shm)
{
	atomic_thread_fence(memory_order_seq_cst);
	return atomic_load_explicit(&shm->theirs->parked, memory_order_relaxed);
}

/* Sends the reserved frame, all @length bytes of which have been written. */
static inline void rdmux_shm_publish(struct rdmux_conn *conn, size_t length)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	rdmux_ring_commit(shm->out, &shm->tail, length);
	if (rdmux_unlikely(rdmux_shm_peer_is_parked(shm)))
		rdmux_shm_unpark_peer(shm);
}

/* The address of the line that a frame would have after @skipped frames of one line. */
static inline uintptr_t rdmux_shm_line_ahead(struct rdmux_conn *conn, size_t skipped)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	return (uintptr_t)rdmux_ring_word(shm->out, shm->tail + skipped * RDMUX_CACHE_LINE);
}

/* True if peek has nothing to say. */
static inline bool rdmux_shm_is_quiet(struct rdmux_conn *conn)
{
	const struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	return rdmux_ring_is_empty(shm->in, shm->head) && !shm->hung_up;
}

static inline int rdmux_shm_peek(struct rdmux_conn *conn, struct rdmux_conn_frame *frame)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);
	int length = rdmux_ring_peek(shm->in, &shm->head);

	if (length == -EAGAIN && rdmux_likely(!shm->hung_up))
		return -EAGAIN;
	if (rdmux_unlikely(length < 0)) {
		rdmux_shm_explain_end(conn, length == -EPROTO);
		return length == -EPROTO ? -EPROTO : -ECONNRESET;
	}
	shm->peeked = (uint32_t)length;
	*frame = (struct rdmux_conn_frame){ rdmux_ring_bytes(shm->in, shm->head), (uint32_t)length,
					    (uint32_t)length };
	return 0;
}

static inline void rdmux_shm_show_head(struct rdmux_shm_conn *shm)
{
	shm->head_shown = shm->head;
	atomic_store_explicit(&shm->ours->head, shm->head, memory_order_release);
}

static inline void rdmux_shm_consume(struct rdmux_conn *conn)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	shm->head += rdmux_ring_footprint(shm->peeked);
	/* Within a long run too, so that both sides of a large transfer copy at once. */
	if (rdmux_unlikely(shm->head - shm->head_shown >= RDMUX_RING_BYTES / 8))
		rdmux_shm_show_head(shm);
}

/* Ends a run of consumed frames, and leaves a number where the peer can read it without a frame. */
static inline void rdmux_shm_post_note(struct rdmux_conn *conn, uint16_t note)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);
	uint16_t before = shm->note_posted;

	rdmux_shm_show_head(shm);
	shm->note_posted = note;
	/* Release: whoever reads the note can also see the frames that we sent before it. */
	atomic_store_explicit(&shm->ours->note, note, memory_order_release);
	if (rdmux_unlikely(rdmux_shm_peer_is_parked(shm)) &&
	    (note != before ||
	     atomic_load_explicit(&shm->theirs->wants_room, memory_order_relaxed)))
		rdmux_shm_unpark_peer(shm);
}

static inline uint16_t rdmux_shm_read_note(struct rdmux_conn *conn)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	shm->note_read = atomic_load_explicit(&shm->theirs->note, memory_order_acquire);
	return shm->note_read;
}

/* Wakes the peer's helper thread. */
void rdmux_shm_nudge(struct rdmux_conn *conn);

#endif
