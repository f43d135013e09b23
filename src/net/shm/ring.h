/*
 * ring.h: packets from one writer to one reader, in memory that both map.
 *
 * A packet starts on a cache line with a word that holds its length and a stamp of the lap, so a
 * short packet and the news of it travel in one line, and the reader never writes to the ring. A
 * lap ends with a jump, to the start of the same area or of another, which is how a ring grows.
 * The reader tells the writer its place by other means: the lap, and below that the offset.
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

#define RDMUX_RING_LENGTH_BITS 20
/* In place of a length. The next word is the offset at which the next lap starts. */
#define RDMUX_RING_JUMP ((1u << RDMUX_RING_LENGTH_BITS) - 1)
#define RDMUX_RING_WORD sizeof(uint32_t)

/* Each side keeps its own in private memory. */
struct rdmux_ring_cursor {
	uint8_t *at;
	uint8_t *limit; /* a packet that ends before this needs no further thought */
	uint32_t stamp, lap;
	uint8_t *memory;
};

struct rdmux_ring_writer {
	struct rdmux_ring_cursor tail;
	uint32_t start, size; /* of the area */
	uint32_t first_lap;   /* in it */
};

static inline _Atomic uint32_t *rdmux_ring_word(uint8_t *at)
{
	return (_Atomic uint32_t *)(void *)at;
}

static inline size_t rdmux_ring_footprint(size_t length)
{
	return (RDMUX_RING_WORD + length + RDMUX_CACHE_LINE - 1) & -(size_t)RDMUX_CACHE_LINE;
}

/* The longest packet that an empty ring of @size bytes takes, wherever in it the last one ended. */
static inline uint32_t rdmux_ring_longest(uint32_t size)
{
	return size / 2 - RDMUX_CACHE_LINE - RDMUX_RING_WORD;
}

static inline uint64_t rdmux_ring_place(const struct rdmux_ring_cursor *cursor)
{
	return (uint64_t)cursor->lap << 32 | (uint64_t)(cursor->at - cursor->memory);
}

/* Both sides start at the same offset, where the word must be 0. */
void rdmux_ring_start_writing(struct rdmux_ring_writer *writer, uint8_t *memory, uint32_t start,
			      uint32_t size);
void rdmux_ring_start_reading(struct rdmux_ring_cursor *head, uint8_t *memory, uint32_t start,
			      size_t memory_size);

static inline bool rdmux_ring_has_room(const struct rdmux_ring_writer *writer, size_t length)
{
	return (uintptr_t)writer->tail.at + rdmux_ring_footprint(length) <
	       (uintptr_t)writer->tail.limit;
}

/* For when it has not: looks again, given the reader's place, and may end the lap. */
bool rdmux_ring_make_room(struct rdmux_ring_writer *writer, uint64_t head, size_t length);
/* Goes on in an area that the reader is not in. */
void rdmux_ring_move(struct rdmux_ring_writer *writer, uint32_t start, uint32_t size);

/* Has the reader left all earlier areas? */
static inline bool rdmux_ring_is_followed(const struct rdmux_ring_writer *writer, uint64_t head)
{
	return writer->tail.lap - (uint32_t)(head >> 32) <= writer->tail.lap - writer->first_lap;
}

static inline uint8_t *rdmux_ring_bytes(const struct rdmux_ring_cursor *cursor)
{
	return cursor->at + RDMUX_RING_WORD;
}

/* The reader looks there next, and old payload might pass for a packet. */
static inline void rdmux_ring_defuse(uint8_t *next, uint32_t stamp)
{
	if (rdmux_unlikely((rdmux_load(rdmux_ring_word(next)) ^ stamp) <= RDMUX_RING_JUMP))
		rdmux_store(rdmux_ring_word(next), 0);
}

/* Returns where the next packet goes. */
static inline uint8_t *rdmux_ring_commit(struct rdmux_ring_writer *writer, size_t length,
					 size_t footprint)
{
	uint8_t *at = writer->tail.at, *next = at + footprint;
	uint32_t stamp = writer->tail.stamp;

	rdmux_ring_defuse(next, stamp);
	/* Release, paired with rdmux_ring_length: the packet is whole when it is seen. */
	atomic_store_explicit(rdmux_ring_word(at), stamp | (uint32_t)length, memory_order_release);
	return writer->tail.at = next;
}

/* More than RDMUX_RING_JUMP if there is nothing. */
static inline uint32_t rdmux_ring_length(const struct rdmux_ring_cursor *head)
{
	return atomic_load_explicit(rdmux_ring_word(head->at), memory_order_acquire) ^ head->stamp;
}

static inline bool rdmux_ring_is_empty(const struct rdmux_ring_cursor *head)
{
	return rdmux_ring_length(head) > RDMUX_RING_JUMP;
}

static inline bool rdmux_ring_is_packet(const struct rdmux_ring_cursor *head, uint32_t length)
{
	return length < RDMUX_RING_JUMP &&
	       (uintptr_t)head->at + rdmux_ring_footprint(length) < (uintptr_t)head->limit;
}

RDMUX_APART int rdmux_ring_follow(struct rdmux_ring_cursor *head);

/* The length of the next packet, -EAGAIN or -EPROTO. */
static inline int rdmux_ring_peek(struct rdmux_ring_cursor *head)
{
	uint32_t length = rdmux_ring_length(head);

	if (rdmux_likely(rdmux_ring_is_packet(head, length)))
		return (int)length;
	return length > RDMUX_RING_JUMP ? -EAGAIN : rdmux_ring_follow(head);
}

static inline void rdmux_ring_consume(struct rdmux_ring_cursor *head, size_t length)
{
	head->at += rdmux_ring_footprint(length);
}

#endif
