/*
 * byte_ring.c: the doorbell and the ballast follow one rule. The sender raises a word and then
 * looks at the receiver's progress; the receiver shows its progress and then looks at the word. All
 * four are sequentially consistent, so one of the two sees the other, and whoever swaps the word
 * back to 0 decides: the sender then sends nothing, and the receiver reads the signal.
 */
#include "scif/stream/byte_ring.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "util/clock.h"
#include "util/lock.h"

/* Linux doubles the size, and calls a socket writable while a quarter or less of that is in use. */
#define SOCKET_BUFFER 8192
#define BALLAST (SOCKET_BUFFER / 2)

/*
 * How long a sender waits for a claim before it rings. It outlasts a doorbell's system calls, or
 * two processes that had once rung would each keep the other late, and ringing, for good.
 */
#define LINGER (3 * RDMUX_MICROSECOND)

_Static_assert((RDMUX_BYTE_RING_LINES - 1) * RDMUX_BYTE_LINE_BYTES > RDMUX_BYTE_RING_CAPACITY,
	       "the sender never comes round to the line that is being read");

/* This and the next avoid the C library's wrappers, which are cancellation points. */
static RDMUX_COLD int send_filler(int socket, size_t length)
{
	static const uint8_t filler[BALLAST];

	for (unsigned round = 0;; round++) {
		ssize_t sent = syscall(SYS_sendto, socket, filler, length,
				       MSG_NOSIGNAL | MSG_DONTWAIT, NULL, 0);

		if (sent == (ssize_t)length)
			return 0;
		if (sent >= 0)
			length -= sent;
		else if (errno == EAGAIN) /* the receiver is about to read the last ballast */
			rdmux_back_off(round);
		else
			return errno == EPIPE ? -ECONNRESET : -errno;
	}
}

/* The bytes are on their way: the sender is at most a system call behind. */
static RDMUX_COLD int discard_filler(int socket, size_t length)
{
	uint8_t filler[BALLAST + 1];

	for (unsigned round = 0; length; round++) {
		ssize_t got =
			syscall(SYS_recvfrom, socket, filler, length, MSG_DONTWAIT, NULL, NULL);

		if (got > 0)
			length -= got;
		else if (got < 0 && errno == EAGAIN)
			rdmux_back_off(round);
		else
			return -ECONNRESET;
	}
	return 0;
}

void rdmux_ballast_prepare(int socket)
{
	setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){ SOCKET_BUFFER }, sizeof(int));
}

/*
 * Linux charges for a message until all of it has been read. So a byte follows by itself, to stand
 * in for a doorbell that lies before the ballast and is read with it.
 */
int rdmux_ballast_send(int socket)
{
	int err = send_filler(socket, BALLAST);

	return err ? err : send_filler(socket, 1);
}

int rdmux_ballast_discard(int socket)
{
	return discard_filler(socket, BALLAST + 1);
}

/* True if the signal must be sent, because it is not out and @progress is short of @until. */
static bool raise_signal(_Atomic uint64_t *word, uint64_t until, const _Atomic uint64_t *progress)
{
	if (atomic_exchange(word, until))
		return false;
	return atomic_load(progress) < until || !atomic_compare_exchange_strong(word, &until, 0);
}

/* True if the signal must be read. */
static bool lower_signal(_Atomic uint64_t *word, uint64_t head)
{
	uint64_t until = atomic_load(word);

	while (rdmux_unlikely(until) && until <= head)
		if (atomic_compare_exchange_weak(word, &until, 0))
			return true;
	return false;
}

static uint64_t position_of(const struct rdmux_byte_cursor *cursor)
{
	return atomic_load_explicit(&cursor->position, memory_order_relaxed);
}

static size_t line_of(uint64_t position)
{
	return position / RDMUX_BYTE_LINE_BYTES % RDMUX_BYTE_RING_LINES;
}

static size_t room_between(uint64_t head, uint64_t tail)
{
	return tail - head < RDMUX_BYTE_RING_CAPACITY ? RDMUX_BYTE_RING_CAPACITY - (tail - head)
						      : 0;
}

/* Looks at the receiver's line only if the last look does not show room for @wanted bytes. */
static size_t room_for(const struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *sender,
		       size_t wanted)
{
	if (room_between(sender->known_head, position_of(sender)) < wanted)
		/* Acquire, paired with take: the receiver has read the bytes that we overwrite. */
		sender->known_head = atomic_load_explicit(&ring->head, memory_order_acquire);
	return RDMUX_MIN(wanted, room_between(sender->known_head, position_of(sender)));
}

bool rdmux_byte_ring_has_room(const struct rdmux_byte_ring *ring,
			      const struct rdmux_byte_cursor *sender)
{
	uint64_t head = atomic_load(&ring->head);

	return room_between(head, position_of(sender));
}

static RDMUX_COLD int ring_doorbell(struct rdmux_byte_ring *ring, int socket, uint64_t tail)
{
	if (!atomic_load(&ring->doorbell))
		for (uint64_t end = rdmux_now() + LINGER; rdmux_now() < end; rdmux_cpu_relax())
			if (atomic_load(&ring->claimed) >= tail)
				return 0;
	/* Sending no byte still tells whether the receiver is there. */
	return send_filler(socket, raise_signal(&ring->doorbell, tail, &ring->claimed) ? 1 : 0);
}

/* A copy of a constant size is a few moves, which cost less than a call. */
static void copy_in_line(uint8_t *to, const uint8_t *from, size_t length)
{
	if (length == RDMUX_BYTE_LINE_BYTES)
		memcpy(to, from, RDMUX_BYTE_LINE_BYTES);
	else if (length == 1)
		*to = *from;
	else
		memmove(to, from, length);
}

int rdmux_byte_ring_put(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *sender, int socket,
			const uint8_t *from, size_t length)
{
	uint64_t tail = position_of(sender);

	length = room_for(ring, sender, length);
	if (!length)
		return 0;
	for (uint64_t end = tail + length; tail < end;) {
		struct rdmux_byte_line *line = &ring->lines[line_of(tail)];
		size_t used = tail % RDMUX_BYTE_LINE_BYTES;
		size_t part = RDMUX_MIN(end - tail, RDMUX_BYTE_LINE_BYTES - used);

		copy_in_line(line->bytes + used, from, part);
		from += part;
		tail += part;
		/* Release, paired with waiting_in_line: the bytes are there before their end is. */
		atomic_store_explicit(&line->end, tail, memory_order_release);
	}
	atomic_store_explicit(&sender->position, tail, memory_order_relaxed);

	/* Paired with claim: we see that a claim was taken back, or the receiver sees the bytes. */
	atomic_thread_fence(memory_order_seq_cst);
	int err = atomic_load(&ring->claimed) >= tail ? 0 : ring_doorbell(ring, socket, tail);

	/* A receiver that took the bytes and left did get them. */
	return err && atomic_load(&ring->head) < tail ? err : (int)length;
}

int rdmux_byte_ring_show_full(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *sender,
			      int socket)
{
	uint64_t head_with_room = position_of(sender) - RDMUX_BYTE_RING_CAPACITY + 1;

	if (room_for(ring, sender, 1) || !raise_signal(&ring->ballast, head_with_room, &ring->head))
		return 0;
	return rdmux_ballast_send(socket);
}

static size_t waiting_in_line(const struct rdmux_byte_ring *ring, uint64_t head)
{
	uint64_t end = atomic_load_explicit(&ring->lines[line_of(head)].end, memory_order_acquire);

	if (end <= head)
		return 0;
	return RDMUX_MIN(end - head, RDMUX_BYTE_LINE_BYTES - head % RDMUX_BYTE_LINE_BYTES);
}

size_t rdmux_byte_ring_waiting(const struct rdmux_byte_ring *ring,
			       const struct rdmux_byte_cursor *receiver, size_t limit)
{
	uint64_t head = position_of(receiver);
	size_t count = 0;

	for (size_t part; count < limit && (part = waiting_in_line(ring, head + count));)
		count += part;
	return RDMUX_MIN(count, limit);
}

void rdmux_byte_ring_claim(struct rdmux_byte_ring *ring, const struct rdmux_byte_cursor *receiver,
			   size_t length)
{
	atomic_store_explicit(&ring->claimed, position_of(receiver) + length, memory_order_relaxed);
	atomic_thread_fence(memory_order_seq_cst);
}

size_t rdmux_byte_ring_take(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *receiver,
			    int socket, uint8_t *to, size_t length)
{
	uint64_t head = position_of(receiver);
	size_t count = 0;

	for (size_t part; count < length && (part = waiting_in_line(ring, head));) {
		part = RDMUX_MIN(part, length - count);
		copy_in_line(to + count,
			     ring->lines[line_of(head)].bytes + head % RDMUX_BYTE_LINE_BYTES, part);
		count += part;
		head += part;
	}
	if (!count)
		return 0;
	atomic_store_explicit(&receiver->position, head, memory_order_relaxed);
	atomic_store(&ring->head, head);

	/* If the sender has gone, the next call learns it. */
	if (lower_signal(&ring->ballast, head))
		rdmux_ballast_discard(socket);
	if (lower_signal(&ring->doorbell, head))
		discard_filler(socket, 1);
	return count;
}
