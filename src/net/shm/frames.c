/* frames.c: moves frames through the rings of a greeted connection, and wakes its peer. */
#include "net/shm/frames.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/valgrind.h"

/*
 * While the consumer keeps up, a lap ends after this many bytes and frames, so that a process with
 * many peers touches few pages.
 */
#define SHORT_LAP (16 * 1024)
#define SHORT_LAP_FRAMES 16

/* A raw system call, because send is a cancellation point and our caller holds locks. */
void rdmux_shm_nudge(struct rdmux_conn *conn)
{
	int saved = errno;

	syscall(SYS_sendto, conn->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
	errno = saved;
}

void rdmux_shm_unpark_peer(struct rdmux_shm_conn *shm)
{
	if (atomic_exchange(&shm->theirs->parked, 0) &&
	    rdmux_bell_ring(shm->their_bell, shm->their_bit))
		rdmux_shm_nudge(&shm->conn);
}

static uint64_t known_head(const struct rdmux_shm_conn *shm)
{
	return atomic_load_explicit(&shm->their_head, memory_order_relaxed);
}

static bool has_room_now(struct rdmux_shm_conn *shm, size_t length)
{
	/* Acquire, paired with show_head: the consumer has read what we are about to overwrite. */
	uint64_t head = atomic_load_explicit(&shm->theirs->head, memory_order_acquire);

	atomic_store_explicit(&shm->their_head, head, memory_order_relaxed);
	return rdmux_ring_has_room(head, shm->tail, length);
}

static bool ask_for_room(struct rdmux_shm_conn *shm, size_t length)
{
	if (atomic_load_explicit(&shm->ours->wants_room, memory_order_relaxed))
		return false;
	/* Paired with the fence in post_note. Park takes the flag down again. */
	atomic_store_explicit(&shm->ours->wants_room, 1, memory_order_relaxed);
	atomic_thread_fence(memory_order_seq_cst);
	return has_room_now(shm, length);
}

uint8_t *rdmux_shm_find_room(struct rdmux_shm_conn *shm, size_t length)
{
	size_t footprint = rdmux_ring_footprint(length);
	size_t used = shm->tail % RDMUX_RING_BYTES;
	bool far_enough = used + footprint > RDMUX_MAX(SHORT_LAP, SHORT_LAP_FRAMES * footprint);

	/* A commit looks at old payload, and this comes between any payload and that look. */
	rdmux_valgrind_call_initialised(shm->out, sizeof(*shm->out));
	if ((far_enough || !rdmux_ring_has_room(known_head(shm), shm->tail, length)) &&
	    !has_room_now(shm, length) && !ask_for_room(shm, length))
		return NULL;
	if (far_enough && shm->tail - known_head(shm) <= used / 2)
		rdmux_ring_wrap(shm->out, &shm->tail);

	uint8_t *room = rdmux_ring_reserve(shm->out, &shm->tail, length);

	shm->limit = RDMUX_MIN(rdmux_ring_room_ends(known_head(shm)),
			       shm->tail - shm->tail % SHORT_LAP + SHORT_LAP);
	return room;
}

/* The consumer spins on a frame's first line, so the head waits here until the payload is in. */
static uint8_t *reserve(struct rdmux_conn *conn, size_t length)
{
	return rdmux_shm_reserve(conn, length) ? rdmux_shm_conn(conn)->reserved_head : NULL;
}

static void commit(struct rdmux_conn *conn, size_t head, const struct iovec *payload,
		   unsigned count)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);
	uint8_t *bytes = rdmux_ring_bytes(shm->out, shm->tail);
	size_t length = head;

	for (unsigned i = 0; i < count; length += payload[i++].iov_len)
		rdmux_payload_copy(&shm->copier, bytes + length, payload[i].iov_base,
				   payload[i].iov_len);
	memcpy(bytes, shm->reserved_head, head);
	rdmux_shm_publish(conn, length);
}

void rdmux_shm_explain_end(struct rdmux_conn *conn, bool corrupt)
{
	snprintf(conn->why, sizeof(conn->why), "%s",
		 corrupt ? "its shared memory is corrupt" : "the process has exited");
}

static bool has_news(struct rdmux_shm_conn *shm)
{
	if (shm->hung_up || rdmux_ring_peek(shm->in, &shm->head) != -EAGAIN ||
	    atomic_load_explicit(&shm->theirs->note, memory_order_relaxed) != shm->note_read)
		return true;
	if (!atomic_load(&shm->ours->wants_room) ||
	    atomic_load(&shm->theirs->head) == atomic_load(&shm->their_head))
		return false;
	/* Whoever wanted room now tries again, and raises the flag again if it must. */
	atomic_store(&shm->ours->wants_room, 0);
	return true;
}

static bool park(struct rdmux_conn *conn)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	atomic_store_explicit(&shm->ours->parked, 1, memory_order_relaxed);
	atomic_thread_fence(memory_order_seq_cst);
	if (!has_news(shm))
		return true;
	atomic_store_explicit(&shm->ours->parked, 0, memory_order_relaxed);
	return false;
}

static void ready(struct rdmux_conn *conn, uint32_t events)
{
	uint8_t nudges[64];
	ssize_t got = recv(conn->fd, nudges, sizeof(nudges), MSG_DONTWAIT);

	if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
		rdmux_shm_conn(conn)->hung_up = true;
}

const struct rdmux_conn_ops rdmux_shm_ops = {
	.greet = rdmux_shm_greet,
	.reserve = reserve,
	.commit = commit,
	.peek = rdmux_shm_peek,
	.consume = rdmux_shm_consume,
	.park = park,
	.ready = ready,
	.close = rdmux_shm_close,
};
