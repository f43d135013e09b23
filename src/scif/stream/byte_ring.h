/*
 * byte_ring.h: one direction of a byte stream in shared memory, with a Unix socket beside it that
 * is readable while bytes wait and unwritable while the ring is full. So poll sees the stream.
 *
 * Each cache line holds its bytes and the position at which they end: data and news travel
 * together. A receiver claims the bytes that it is about to take, before they come if it waits.
 * Those will never lie unread, so the sender leaves the socket alone. For any others it sends one
 * byte, the doorbell, which the receiver reads when it has emptied the ring. A sender that fills
 * the ring sends ballast, enough to make its socket unwritable, which the receiver reads once there
 * is room. Positions count bytes from the start of the stream.
 *
 * Threading: one sender and one receiver at a time, each with its own cursor. A signal handler may
 *            step in for either at any instruction, once it has done what the last section says.
 * Trust:     the peer can rewrite the ring at any moment. That garbles the stream, and no more.
 */
#ifndef RDMUX_SCIF_STREAM_BYTE_RING_H
#define RDMUX_SCIF_STREAM_BYTE_RING_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/compiler.h"

/* The most bytes that wait unread. */
#define RDMUX_BYTE_RING_CAPACITY 4095
#define RDMUX_BYTE_RING_LINES 128
#define RDMUX_BYTE_LINE_BYTES (RDMUX_CACHE_LINE - sizeof(uint64_t))

struct rdmux_byte_line {
	_Alignas(RDMUX_CACHE_LINE) _Atomic uint64_t end;
	uint8_t bytes[RDMUX_BYTE_LINE_BYTES];
};

/* Words that are used at different times lie two lines apart: processors fetch lines in pairs. */
struct rdmux_byte_ring {
	_Alignas(2 * RDMUX_CACHE_LINE) _Atomic uint64_t claimed;
	_Alignas(2 * RDMUX_CACHE_LINE) _Atomic uint64_t head;
	/* Each says whether that signal is out, and at which head the receiver reads it. */
	_Alignas(2 * RDMUX_CACHE_LINE) _Atomic uint64_t doorbell;
	_Atomic uint64_t ballast;
	_Alignas(2 * RDMUX_CACHE_LINE) struct rdmux_byte_line lines[RDMUX_BYTE_RING_LINES];
};

/* What one end keeps to itself. It starts as zeros. The receiver's position is the head. */
struct rdmux_byte_cursor {
	_Atomic uint64_t position;           /* the sender's */
	uint64_t known_head;                 /* its last look at the head */
	_Atomic uint64_t doorbells, ballast; /* the bytes of each that it has sent or read */
};

#define RDMUX_NOWHERE UINT64_MAX

/* Bytes to send. The sender's position says how many have gone, whoever has put them. */
struct rdmux_byte_message {
	const uint8_t *bytes;
	_Atomic uint64_t start;   /* the position of the first */
	_Atomic size_t length;    /* a handler may cut it to what has gone */
	_Atomic uint64_t writing; /* where a put that is under way began, or RDMUX_NOWHERE */
};

static inline size_t rdmux_byte_message_left(const struct rdmux_byte_message *message,
					     uint64_t position)
{
	size_t length = message->length;

	return length - RDMUX_MIN(position - message->start, length);
}

/* Sizes a socket's buffer, so that ballast makes it unwritable and a doorbell does not. */
void rdmux_ballast_prepare(int socket);
int rdmux_ballast_send(int socket); /* sizes it first */
int rdmux_ballast_discard(int socket);

/* Copies what fits and signals as needed. Says how much, and returns 0 or the socket's error. */
int rdmux_byte_ring_put(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *sender, int socket,
			struct rdmux_byte_message *message, size_t *count);

/* If the ring is full, makes the socket unwritable until it is not. */
int rdmux_byte_ring_show_full(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *sender,
			      int socket);

/* Promises to take the next @length bytes, and to look once more after any smaller promise. */
void rdmux_byte_ring_claim(struct rdmux_byte_ring *ring, size_t length);

/* Takes from @least, which is not 0, up to @length claimed bytes, or none. Returns how many. */
size_t rdmux_byte_ring_take(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *receiver,
			    int socket, uint8_t *to, size_t least, size_t length);

/* These two need no lock. The first counts up to @limit. */
size_t rdmux_byte_ring_waiting(const struct rdmux_byte_ring *ring, size_t limit);
bool rdmux_byte_ring_has_room(const struct rdmux_byte_ring *ring,
			      const struct rdmux_byte_cursor *sender);

/* For a handler: sends or reads the signals that the code beneath it may still owe. */
void rdmux_byte_ring_settle(struct rdmux_byte_ring *ring, struct rdmux_byte_cursor *cursor,
			    int socket, bool sending);

/*
 * A handler first puts @message itself, so a put that it has interrupted only writes the same bytes
 * again. If it then comes round to those lines, it must not return while this says so.
 */
bool rdmux_byte_ring_is_at_risk(const struct rdmux_byte_ring *ring,
				const struct rdmux_byte_cursor *sender,
				const struct rdmux_byte_message *message);

#endif
