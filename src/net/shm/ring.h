/*
 * ring.h: frames from one producer to one consumer, in memory that both map.
 *
 * A frame starts on a cache line with a word that holds its length and a stamp of the lap, so a
 * short frame and the news of it travel in one line and the consumer never writes to the ring.
 * Positions count bytes from the first lap on, and each side keeps its own in private memory.
 *
 * Trust: the other side can rewrite the ring at any moment; a word is read once and checked.
 */
#ifndef RDMUX_NET_SHM_RING_H
#define RDMUX_NET_SHM_RING_H

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/compiler.h"

#define RDMUX_RING_BYTES (256u * 1024)
#define RDMUX_RING_LENGTH_BITS 20
/* In place of a length: the next frame is at the start of the ring. */
#define RDMUX_RING_WRAP ((1u << RDMUX_RING_LENGTH_BITS) - 1)

struct rdmux_ring_line {
	_Alignas(RDMUX_CACHE_LINE) _Atomic uint32_t word;
	uint8_t bytes[RDMUX_CACHE_LINE - sizeof(uint32_t)];
};

struct rdmux_ring {
	struct rdmux_ring_line lines[RDMUX_RING_BYTES / RDMUX_CACHE_LINE];
};

static inline _Atomic uint32_t *rdmux_ring_word(struct rdmux_ring *ring, uint64_t position)
{
	return (_Atomic uint32_t *)(void *)((uint8_t *)ring + position % RDMUX_RING_BYTES);
}

static inline uint8_t *rdmux_ring_bytes(struct rdmux_ring *ring, uint64_t position)
{
	return (uint8_t *)ring + position % RDMUX_RING_BYTES + sizeof(uint32_t);
}

/* Never zero, which is what fresh memory holds. */
static inline uint32_t rdmux_ring_stamp(uint64_t position)
{
	return (uint32_t)(position / RDMUX_RING_BYTES % 0x800) | 0x800;
}

static inline size_t rdmux_ring_footprint(size_t length)
{
	return (sizeof(uint32_t) + length + RDMUX_CACHE_LINE - 1) & ~(size_t)(RDMUX_CACHE_LINE - 1);
}

static inline size_t rdmux_ring_left_in_lap(uint64_t position)
{
	return RDMUX_RING_BYTES - position % RDMUX_RING_BYTES;
}

/* May a frame go at @tail while the consumer is at @head? The line after it must be free too. */
static inline bool rdmux_ring_has_room(uint64_t head, uint64_t tail, size_t length)
{
	size_t needed = rdmux_ring_footprint(length);

	if (needed > rdmux_ring_left_in_lap(tail))
		needed += rdmux_ring_left_in_lap(tail);
	return tail - head < RDMUX_RING_BYTES - needed;
}

/* A frame that ends by this position, and within its lap, has room. */
static inline uint64_t rdmux_ring_room_ends(uint64_t head)
{
	return head + RDMUX_RING_BYTES - RDMUX_CACHE_LINE;
}

/* Ends the lap, which has begun. A frame must follow, and have room at the start of the ring. */
static inline void rdmux_ring_wrap(struct rdmux_ring *ring, uint64_t *tail)
{
	/* The first line always holds the word of an earlier lap, so it needs no care. */
	atomic_store_explicit(rdmux_ring_word(ring, *tail),
			      rdmux_ring_stamp(*tail) << RDMUX_RING_LENGTH_BITS | RDMUX_RING_WRAP,
			      memory_order_release);
	*tail += rdmux_ring_left_in_lap(*tail);
}

/* Where the bytes of the next frame go. There must be room. */
static inline uint8_t *rdmux_ring_reserve(struct rdmux_ring *ring, uint64_t *tail, size_t length)
{
	if (rdmux_ring_footprint(length) > rdmux_ring_left_in_lap(*tail))
		rdmux_ring_wrap(ring, tail);
	return rdmux_ring_bytes(ring, *tail);
}

static inline void rdmux_ring_commit(struct rdmux_ring *ring, uint64_t *tail, size_t length)
{
	uint64_t next = *tail + rdmux_ring_footprint(length);
	_Atomic uint32_t *after = rdmux_ring_word(ring, next);

	/* The consumer looks there next, and old payload might pass for a frame. */
	if (rdmux_unlikely(atomic_load_explicit(after, memory_order_relaxed) >>
				   RDMUX_RING_LENGTH_BITS ==
			   rdmux_ring_stamp(next)))
		atomic_store_explicit(after, 0, memory_order_relaxed);
	/* Release, paired with rdmux_ring_peek: the frame is complete before its word is seen. */
	atomic_store_explicit(rdmux_ring_word(ring, *tail),
			      rdmux_ring_stamp(*tail) << RDMUX_RING_LENGTH_BITS | (uint32_t)length,
			      memory_order_release);
	*tail = next;
}

static inline bool rdmux_ring_is_empty(struct rdmux_ring *ring, uint64_t head)
{
	return atomic_load_explicit(rdmux_ring_word(ring, head), memory_order_relaxed) >>
		       RDMUX_RING_LENGTH_BITS !=
	       rdmux_ring_stamp(head);
}

/* The length of the frame at *head, -EAGAIN or -EPROTO. */
static inline int rdmux_ring_peek(struct rdmux_ring *ring, uint64_t *head)
{
	for (;;) {
		uint32_t word =
			atomic_load_explicit(rdmux_ring_word(ring, *head), memory_order_acquire);
		uint32_t length = word & RDMUX_RING_WRAP;

		if (word >> RDMUX_RING_LENGTH_BITS != rdmux_ring_stamp(*head))
			return -EAGAIN;
		if (rdmux_likely(rdmux_ring_footprint(length) <= rdmux_ring_left_in_lap(*head)))
			return (int)length;
		if (length != RDMUX_RING_WRAP || *head % RDMUX_RING_BYTES == 0)
			return -EPROTO;
		*head += rdmux_ring_left_in_lap(*head);
	}
}

#endif
