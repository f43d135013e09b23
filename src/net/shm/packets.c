/* packets.c: moves packets through the link's own two rings, and wakes its peer. */
#include <string.h>
#include <sys/socket.h>

#include "net/shm/shm.h"

/* A raw system call, because send is a cancellation point and our caller holds locks. */
void rdmux_shm_wake(struct rdmux_conn *conn)
{
	rdmux_keep_errno();
	syscall(SYS_sendto, conn->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

void rdmux_shm_ring(struct rdmux_conn *conn, uint32_t doorbell)
{
	if (rdmux_doorbell_ring(rdmux_shm_conn(conn)->their_doorbells, doorbell))
		rdmux_shm_wake(conn);
}

void rdmux_shm_ask_for_help(struct rdmux_conn *conn)
{
	struct rdmux_doorbells *theirs = rdmux_shm_conn(conn)->their_doorbells;

	/* A program that polls may stop at any moment, and nobody would notice for a tick. */
	if (theirs->of[RDMUX_LINK_DOORBELL].asleep && !atomic_exchange(&theirs->help_wanted, 1))
		rdmux_shm_wake(conn);
}

bool rdmux_shm_is_helping(struct rdmux_conn *conn, uint64_t now)
{
	return rdmux_shm_conn(conn)->their_doorbells->helping_until - now <=
	       2 * (uint64_t)RDMUX_HELP_LEASE;
}

/* Call it after a fence, which pairs with the one in park. */
static void unpark_peer(struct rdmux_shm_conn *shm)
{
	if (rdmux_load(&shm->theirs->parked) && atomic_exchange(&shm->theirs->parked, 0))
		rdmux_shm_ring(&shm->conn,
			       rdmux_doorbell_number(RDMUX_LINK_DOORBELL, shm->their_bit));
}

void rdmux_shm_notify_poller(struct rdmux_conn *conn)
{
	if (!rdmux_shm_conn(conn)->their_doorbells->of[RDMUX_LINK_DOORBELL].asleep)
		unpark_peer(rdmux_shm_conn(conn));
}

static bool make_room(struct rdmux_shm_conn *shm, size_t length)
{
	/* Acquire, paired with show_head: the reader has read what we are about to overwrite. */
	uint64_t head = atomic_load_explicit(&shm->theirs->head, memory_order_acquire);

	rdmux_store(&shm->their_head, head);
	return rdmux_ring_make_room(&shm->out, head, length);
}

static bool ask_for_room(struct rdmux_shm_conn *shm, size_t length)
{
	if (rdmux_load(&shm->ours->wants_room))
		return false;
	/* Paired with the fence in show_head. Park takes the flag down again. */
	rdmux_store(&shm->ours->wants_room, 1);
	atomic_thread_fence(memory_order_seq_cst);
	return make_room(shm, length);
}

/* The reader spins on a packet's first line, so the header waits here until the payload is in. */
static uint8_t *reserve(struct rdmux_conn *conn, size_t length)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	return rdmux_ring_has_room(&shm->out, length) || make_room(shm, length) ||
			       ask_for_room(shm, length)
		       ? shm->reserved_head
		       : NULL;
}

static void commit(struct rdmux_conn *conn, size_t head, const struct iovec *payload,
		   unsigned count)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);
	uint8_t *bytes = rdmux_ring_bytes(&shm->out.tail);
	size_t length = head;

	for (unsigned i = 0; i < count; length += payload[i++].iov_len)
		rdmux_payload_copy(&shm->copier, bytes + length, payload[i].iov_base,
				   payload[i].iov_len);
	memcpy(bytes, shm->reserved_head, head);
	rdmux_ring_commit(&shm->out, length, rdmux_ring_footprint(length));
	atomic_thread_fence(memory_order_seq_cst);
	unpark_peer(shm);
}

static void show_head(struct rdmux_shm_conn *shm)
{
	shm->unshown = 0;
	atomic_store_explicit(&shm->ours->head, rdmux_ring_place(&shm->in), memory_order_release);
	atomic_thread_fence(memory_order_seq_cst);
	if (rdmux_load(&shm->theirs->wants_room))
		unpark_peer(shm);
}

static int peek(struct rdmux_conn *conn, struct rdmux_conn_packet *packet)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);
	int length = rdmux_ring_peek(&shm->in);

	if (length == -EAGAIN && shm->unshown)
		show_head(shm);
	if (length == -EAGAIN && !shm->hung_up)
		return -EAGAIN;
	if (length == -EPROTO)
		return rdmux_conn_fail(conn, -EPROTO, "its shared memory is corrupt");
	if (length < 0)
		return rdmux_conn_fail(conn, -ECONNRESET, "the process has exited");
	shm->peeked = (uint32_t)length;
	*packet =
		(struct rdmux_conn_packet){ rdmux_ring_bytes(&shm->in), shm->peeked, shm->peeked };
	return 0;
}

static void consume(struct rdmux_conn *conn)
{
	struct rdmux_shm_conn *shm = rdmux_shm_conn(conn);

	rdmux_ring_consume(&shm->in, shm->peeked);
	shm->unshown += rdmux_ring_footprint(shm->peeked);
	/* Within a long run too, so that both sides of a large transfer copy at once. */
	if (shm->unshown >= RDMUX_SHM_RING_BYTES / 8)
		show_head(shm);
}

static bool has_news(struct rdmux_shm_conn *shm)
{
	if (shm->hung_up || shm->unshown || !rdmux_ring_is_empty(&shm->in))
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

	rdmux_store(&shm->ours->parked, 1);
	atomic_thread_fence(memory_order_seq_cst);
	if (!has_news(shm))
		return true;
	rdmux_store(&shm->ours->parked, 0);
	return false;
}

static void ready(struct rdmux_conn *conn, uint32_t events)
{
	uint8_t wakes[64];
	ssize_t got = recv(conn->fd, wakes, sizeof(wakes), MSG_DONTWAIT);

	if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
		rdmux_shm_conn(conn)->hung_up = true;
}

const struct rdmux_conn_ops rdmux_shm_ops = {
	.handshake = rdmux_shm_handshake,
	.reserve = reserve,
	.commit = commit,
	.peek = peek,
	.consume = consume,
	.park = park,
	.ready = ready,
	.close = rdmux_shm_close,
};
