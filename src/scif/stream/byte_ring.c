/*
 * byte_ring.c: the doorbell and the ballast follow one rule. The sender raises a word and then
 * looks at the receiver's progress; the receiver shows its progress and then looks at the word. All
 * four are sequentially consistent, so one of the two sees the other, and whoever changes the word
 * first decides: the sender takes it back and sends nothing, or the receiver lowers it and reads.
 *
 * A word's low byte counts the raises and the lowerings, so it is odd while the signal is out. What
 * either end owes the socket thus follows from memory alone, and a handler can make it good.
 */
#include "scif/stream/byte_ring.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "net/tcp/socket.h"
#include "scif/stream/attempt.h"
#include "scif/stream/nesting.h"
#include "util/clock.h"
#include "util/lock.h"

/* Linux doubles the size, and calls a socket writable while a quarter or less of that is in use. */
#define SOCKET_BUFFER 8192
#define BALLAST (SOCKET_BUFFER / 2 + 1)

/* A word is a head, above this many turns. */
#define TURNS 256

/*
 * How long a sender waits for a claim before it rings. It outlasts a doorbell's system calls, or
 * two processes that had once rung would each keep the other late, and ringing, for good.
 */
#define LINGER (3 * RDMUX_MICROSECOND)

#define SHORT_OF_A_LAP ((RDMUX_BYTE_RING_LINES - 1) * RDMUX_BYTE_LINE_BYTES)

_Static_assert(SHORT_OF_A_LAP > RDMUX_BYTE_RING_CAPACITY,
	       "the sender never comes round to the line that is being read");

/* Has an end moved fewer signals of @size bytes than @word calls for? */
static bool owes(uint64_t word, uint64_t moved, size_t size, bool sending)
{
	uint8_t turns = word + sending - 2 * (moved / size);

	return turns >= 2 && turns < TURNS / 2;
}

/*
 * Sends or reads what is owed. If that has to wait, the other end is at most a system call behind.
 *
 * Linux charges for a message until all of it has been read. So the ballast's last byte goes by
 * itself, to stand in for a doorbell that lies before the ballast and is read with it.
 */
static RDMUX_COLD int pay(int socket, const _Atomic uint64_t *word, _Atomic uint64_t *moved,
			  size_t size, bool sending)
{
	static uint8_t filler[BALLAST];

	for (unsigned round = 0; owes(*word, *moved, size, sending);) {
		struct rdmux_attempt attempt;

		rdmux_attempt_begin(&attempt, moved);

		size_t left = size - attempt.before % size;
		int err = rdmux_attempt_finish(
			&attempt, sending ? SYS_sendmmsg : SYS_recvmmsg, socket, filler,
			owes(*word, attempt.before, size, sending) ? left - (sending && left > 1)
								   : 0);

		if (err == -EAGAIN)
			rdmux_back_off(round++);
		else if (err)
			return err;
	}
	return 0;
}

void rdmux_ballast_prepare(int socket)
{
	setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){ SOCKET_BUFFER }, sizeof(int));
}

int rdmux_ballast_send(int socket)
{
	_Atomic uint64_t raised = 1, sent = 0;

	rdmux_ballast_prepare(socket);
	return pay(socket, &raised, &sent, BALLAST, true);
}

int rdmux_ballast_discard(int socket)
{
	_Atomic uint64_t lowered = 2, discarded = 0;

	return pay(socket, &lowered, &discarded, BALLAST, false);
}

/* Is the signal out, and due to be read at @head or before? */
static bool is_due(uint64_t word, uint64_t head)
{
	return rdmux_unlikely(word % 2) && (int64_t)(head * TURNS + TURNS - 1 - word) >= 0;
}

static void raise_signal(_Atomic uint64_t *word, uint64_t until)
{
	uint64_t old = *word;

	while ((old % 2 == 0 || is_due(old, until)) &&
	       !atomic_compare_exchange_weak(word, &old, until * TURNS + (old % TURNS | 1)))
		;
}

/* Sends a signal that is raised, or takes it back if the receiver has got as far as @progress. */
static RDMUX_COLD int send_signal(int socket, _Atomic uint64_t *word, _Atomic uint64_t *sent,
				  size_t size, uint64_t progress)
{
	uint64_t raised = *word;

	if (is_due(raised, progress) && owes(raised, *sent, size, true))
		atomic_compare_exchange_strong(word, &raised, raised - 1);
	return pay(socket, word, sent, size, true);
}

/* True if the signal must be read. */
static bool lower_signal(_Atomic uint64_t *word, uint64_t head)
{
	for (uint64_t raised = *word; is_due(raised, head);)
		if (atomic_compare_exchange_weak(word, &raised, (raised + 1) % TURNS))
			return true;
	return false;
}

static size_t line_of(uint64_t position)
{
	return position / RDMUX_BYTE_LINE_BYTES % RDMUX_BYTE_RING_LINES;
}

/* The head is beyond the tail while the receiver keeps up with a put. */
static size_t room_between(uint64_t head, uint64_t tail)
{
	uint64_t unread = tail - RDMUX_MIN(head, tail);

	return RDMUX_BYTE_RING_CAPACITY - RDMUX_MIN(unread, RDMUX_BYTE_RING_CAPACITY);
}

/* Looks at the receiver's line only if the last look does not show room for @wanted bytes. */
static size_t room_for(const struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *sender,
		       size_t wanted)
{
	if (room_between(sender->known_head, rdmux_load(&sender->position)) < wanted)
		/* Acquire, paired with take: the receiver has read the bytes that we overwrite. */
		sender->known_head = atomic_load_explicit(&ring->head, memory_order_acquire);
	return RDMUX_MIN(wanted, room_between(sender->known_head, rdmux_load(&sender->position)));
}

bool rdmux_byte_ring_has_room(const struct rdmux_byte_ring *ring,
			      const struct rdmux_byte_cursor *sender)
{
	uint64_t head = ring->head;

	return room_between(head, rdmux_load(&sender->position));
}

/* A handler's claim may have replaced a larger one, so the head counts too. */
static int ring_doorbell(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *sender, int socket)
{
	raise_signal(&ring->doorbell, rdmux_load(&sender->position));

	uint64_t claimed = ring->claimed, head = ring->head;

	return send_signal(socket, &ring->doorbell, &sender->doorbells, 1,
			   RDMUX_MAX(claimed, head));
}

static RDMUX_COLD int announce(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *sender,
			       int socket)
{
	uint64_t rung = sender->doorbells;

	if (ring->doorbell % 2 == 0)
		for (uint64_t end = rdmux_now() + LINGER; rdmux_now() < end; rdmux_cpu_relax())
			if (ring->claimed >= rdmux_load(&sender->position))
				return 0;

	int err = ring_doorbell(ring, sender, socket);

	/* Sending no byte still tells whether the receiver is there. */
	if (!err && rung == sender->doorbells)
		err = (int)rdmux_socket_send(socket, "", 0);
	return err == -EPIPE ? -ECONNRESET : err;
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

/* A handler may have moved @word further since it was @old. */
static void advance(_Atomic uint64_t *word, uint64_t old, uint64_t new)
{
	while (old < new && !atomic_compare_exchange_weak(word, &old, new))
		;
}

/* What the line of @position holds as its end until that is written. To load it would be slower. */
static uint64_t end_before(uint64_t position)
{
	if (position % RDMUX_BYTE_LINE_BYTES)
		return position;
	return position > SHORT_OF_A_LAP ? position - SHORT_OF_A_LAP : 0;
}

static void write_lines(struct rdmux_byte_ring *ring, uint64_t tail, uint64_t end,
			const uint8_t *from)
{
	while (tail < end) {
		struct rdmux_byte_line *line = &ring->lines[line_of(tail)];
		size_t used = tail % RDMUX_BYTE_LINE_BYTES;
		size_t part = RDMUX_MIN(end - tail, RDMUX_BYTE_LINE_BYTES - used);

		copy_in_line(line->bytes + used, from, part);
		from += part;
		tail += part;
		/* Release, paired with waiting_in_line: the bytes are there before their end is. */
		if (tail < end)
			atomic_store_explicit(&line->end, tail, memory_order_release);
		else
			advance(&line->end, end_before(tail - part), tail);
	}
}

int rdmux_byte_ring_put(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *sender, int socket,
			struct rdmux_byte_message *message, size_t *count)
{
	uint64_t tail = rdmux_load(&sender->position), beneath = message->writing;

	rdmux_store(&message->writing, RDMUX_MIN(tail, beneath));
	rdmux_handler_fence();

	size_t room = room_for(ring, sender, rdmux_byte_message_left(message, tail));

	/* A handler has either cut the message by now, or will find at least as much room. */
	rdmux_handler_fence();
	*count = rdmux_load(&sender->position) == tail ? rdmux_byte_message_left(message, tail) : 0;
	*count = RDMUX_MIN(*count, room);

	uint64_t end = tail + *count;

	write_lines(ring, tail, end, message->bytes + (tail - message->start));
	advance(&sender->position, tail, end);
	rdmux_handler_fence();
	rdmux_store(&message->writing, beneath);

	/* Paired with claim: we see that a claim was taken back, or the receiver sees the bytes. */
	int err = !*count || ring->claimed >= end ? 0 : announce(ring, sender, socket);

	/* A receiver that took the bytes and left did get them. */
	return err && ring->head < end ? err : 0;
}

int rdmux_byte_ring_show_full(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *sender,
			      int socket)
{
	if (room_for(ring, sender, 1))
		return 0;
	raise_signal(&ring->ballast, rdmux_load(&sender->position) - RDMUX_BYTE_RING_CAPACITY + 1);
	return send_signal(socket, &ring->ballast, &sender->ballast, BALLAST, ring->head);
}

bool rdmux_byte_ring_is_at_risk(const struct rdmux_byte_ring *ring,
				const struct rdmux_byte_cursor *sender,
				const struct rdmux_byte_message *message)
{
	uint64_t tail = rdmux_load(&sender->position);

	return message->writing != RDMUX_NOWHERE && tail - message->writing > SHORT_OF_A_LAP &&
	       ring->head < tail;
}

static size_t waiting_in_line(const struct rdmux_byte_ring *ring, uint64_t head)
{
	uint64_t end = atomic_load_explicit(&ring->lines[line_of(head)].end, memory_order_acquire);

	if (end <= head)
		return 0;
	return RDMUX_MIN(end - head, RDMUX_BYTE_LINE_BYTES - head % RDMUX_BYTE_LINE_BYTES);
}

size_t rdmux_byte_ring_waiting(const struct rdmux_byte_ring *ring, size_t limit)
{
	uint64_t head = rdmux_load(&ring->head);
	size_t count = 0;

	for (size_t part; count < limit && (part = waiting_in_line(ring, head + count));)
		count += part;
	return RDMUX_MIN(count, limit);
}

void rdmux_byte_ring_claim(struct rdmux_byte_ring *ring, size_t length)
{
	rdmux_store(&ring->claimed, rdmux_load(&ring->head) + length);
	atomic_thread_fence(memory_order_seq_cst);
}

/* If the sender has gone, the next call learns it. */
static void read_signals(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *receiver,
			 int socket, bool settling)
{
	if (lower_signal(&ring->ballast, rdmux_load(&ring->head)) || settling)
		pay(socket, &ring->ballast, &receiver->ballast, BALLAST, false);
	if (lower_signal(&ring->doorbell, rdmux_load(&ring->head)) || settling)
		pay(socket, &ring->doorbell, &receiver->doorbells, 1, false);
}

size_t rdmux_byte_ring_take(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *receiver,
			    int socket, uint8_t *to, size_t least, size_t length)
{
	uint64_t head = rdmux_load(&ring->head);
	size_t count;

	/* Again if a handler has taken those bytes meanwhile. */
	do {
		count = 0;
		for (size_t part; count < length && (part = waiting_in_line(ring, head + count));) {
			const struct rdmux_byte_line *line = &ring->lines[line_of(head + count)];

			part = RDMUX_MIN(part, length - count);
			copy_in_line(to + count,
				     line->bytes + (head + count) % RDMUX_BYTE_LINE_BYTES, part);
			count += part;
		}
		if (count < least)
			return 0;
	} while (!atomic_compare_exchange_strong(&ring->head, &head, head + count));
	read_signals(ring, receiver, socket, false);
	return count;
}

void rdmux_byte_ring_settle(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *cursor,
			    int socket, bool sending)
{
	if (!sending)
		read_signals(ring, cursor, socket, true);
	else if (!send_signal(socket, &ring->ballast, &cursor->ballast, BALLAST, ring->head))
		ring_doorbell(ring, cursor, socket);
}
