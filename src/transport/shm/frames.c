/* frames.c: moves frames through the rings of a greeted connection, and wakes its peer. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/shm/private.h"
#include "util/iov.h"
#include "util/valgrind.h"

/* A raw system call, because send is a cancellation point and our caller holds locks. */
static void nudge(struct rdmux_conn *conn)
{
	int saved = errno;

	syscall(SYS_sendto, conn->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
	errno = saved;
}

static RDMUX_COLD void unpark_peer(struct rdmux_shm_conn *shm)
{
	if (atomic_exchange(&shm->theirs->parked, 0) &&
	    rdmux_bell_ring(shm->their_bell, shm->their_bit))
		nudge(&shm->conn);
}

/* The fence pairs with the one in park: we see the flag, or the peer sees what we just stored. */
static bool peer_is_parked(const struct rdmux_shm_conn *shm)
{
	atomic_thread_fence(memory_order_seq_cst);
	return atomic_load_explicit(&shm->theirs->parked, memory_order_relaxed);
}

static bool has_room_now(struct rdmux_shm_conn *shm, size_t length)
{
	/* Acquire, paired with show_head: the consumer has read what we are about to overwrite. */
	uint64_t head = atomic_load_explicit(&shm->theirs->head, memory_order_acquire);

	atomic_store_explicit(&shm->their_head, head, memory_order_relaxed);
	return rdmux_ring_has_room(head, shm->tail, length);
}

static RDMUX_APART bool find_room(struct rdmux_shm_conn *shm, size_t length)
{
	bool wanted = atomic_load_explicit(&shm->ours->wants_room, memory_order_relaxed);

	/* A commit looks at old payload, and this comes between any payload and that look. */
	rdmux_valgrind_call_initialised(shm->out, sizeof(*shm->out));
	if (has_room_now(shm, length))
		return true;
	if (wanted)
		return false;
	/* Paired with the fence in post_note. Park takes the flag down again. */
	atomic_store_explicit(&shm->ours->wants_room, 1, memory_order_relaxed);
	atomic_thread_fence(memory_order_seq_cst);
	return has_room_now(shm, length);
}

static uint8_t *reserve(struct rdmux_conn *conn, size_t length)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);
	uint64_t head = atomic_load_explicit(&shm->their_head, memory_order_relaxed);

	if (rdmux_unlikely(!rdmux_ring_has_room(head, shm->tail, length)) &&
	    !find_room(shm, length))
		return NULL;
	shm->reserved = (uint32_t)length;
	return rdmux_ring_reserve(shm->out, &shm->tail, length);
}

static void commit(struct rdmux_conn *conn, size_t head, const struct iovec *payload,
		   unsigned count)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);
	uint8_t *to = rdmux_ring_bytes(shm->out, shm->tail) + head;

	for (unsigned i = 0; i < count; to += payload[i++].iov_len)
		rdmux_copy(to, payload[i].iov_base, payload[i].iov_len);
	rdmux_ring_commit(shm->out, &shm->tail, shm->reserved);
	if (rdmux_unlikely(peer_is_parked(shm)))
		unpark_peer(shm);
}

static RDMUX_COLD int end_of_frames(struct rdmux_conn *conn, int err)
{
	snprintf(conn->why, sizeof(conn->why), "%s",
		 err == -EPROTO ? "its shared memory is corrupt" : "the process has exited");
	return err == -EPROTO ? err : -ECONNRESET;
}

static void set_sign(struct rdmux_shm_conn *shm)
{
	shm->conn.sign = shm->hung_up ? NULL : rdmux_ring_word(shm->in, shm->head);
	shm->conn.sign_mask = ~RDMUX_RING_WRAP;
	shm->conn.sign_of_news = rdmux_ring_stamp(shm->head) << RDMUX_RING_LENGTH_BITS;
}

static RDMUX_FLAT int peek(struct rdmux_conn *conn, struct rdmux_conn_frame *frame)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);
	int length = rdmux_ring_peek(shm->in, &shm->head);

	if (length < 0) {
		set_sign(shm);
		return length == -EAGAIN && !shm->hung_up ? length : end_of_frames(conn, length);
	}
	shm->peeked = (uint32_t)length;
	*frame = (struct rdmux_conn_frame){ rdmux_ring_bytes(shm->in, shm->head), shm->peeked,
					    shm->peeked };
	return 0;
}

static void show_head(struct rdmux_shm_conn *shm)
{
	shm->head_shown = shm->head;
	atomic_store_explicit(&shm->ours->head, shm->head, memory_order_release);
}

static void consume(struct rdmux_conn *conn)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	shm->head += rdmux_ring_footprint(shm->peeked);
	set_sign(shm);
	/* Within a long run too, so that both sides of a large transfer copy at once. */
	if (shm->head - shm->head_shown >= RDMUX_RING_BYTES / 8)
		show_head(shm);
}

static void post_note(struct rdmux_conn *conn, uint16_t note)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);
	bool news = note != shm->note_posted;

	show_head(shm);
	shm->note_posted = note;
	/* Release: whoever reads the note can also see the frames that we sent before it. */
	atomic_store_explicit(&shm->ours->note, note, memory_order_release);
	if (rdmux_unlikely(peer_is_parked(shm)) &&
	    (news || atomic_load_explicit(&shm->theirs->wants_room, memory_order_relaxed)))
		unpark_peer(shm);
}

static uint16_t read_note(struct rdmux_conn *conn)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	shm->note_read = atomic_load_explicit(&shm->theirs->note, memory_order_acquire);
	return shm->note_read;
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

	(void)events;
	if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
		rdmux_shm_conn(conn)->hung_up = true;
		conn->sign = NULL;
	}
}

const struct rdmux_conn_ops rdmux_shm_ops = {
	.greet = rdmux_shm_greet,
	.reserve = reserve,
	.commit = commit,
	.peek = peek,
	.consume = consume,
	.post_note = post_note,
	.read_note = read_note,
	.park = park,
	.ready = ready,
	.nudge = nudge,
	.close = rdmux_shm_close,
};
