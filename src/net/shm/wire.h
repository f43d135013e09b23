/*
 * wire.h: the shared memory of one connection, and the pool that it comes from.
 *
 * Each direction of a link has a pool, mapped once, so a connection takes no descriptor or mapping.
 * A wire has a small ring of its own. It moves to a larger area of the pool while it is busy, if
 * one is free, and the area is given back once the reader has left it.
 *
 * Threading: a pool is safe from any thread. A writer needs its owner's lock.
 * Trust:     the peer can rewrite all of it. What is in use is recorded in private memory.
 */
#ifndef RDMUX_NET_SHM_WIRE_H
#define RDMUX_NET_SHM_WIRE_H

#include "net/shm/payload.h"
#include "net/shm/ring.h"
#include "util/lock.h"

/* Two lines, because processors fetch them in pairs. */
#define RDMUX_SHM_APART (2 * RDMUX_CACHE_LINE)
#define RDMUX_WIRES 16384
#define RDMUX_WIRE_POOL_BYTES (32u << 20)
/* The sizes of area that a ring can move to. */
#define RDMUX_WIRE_SIZES 2

struct rdmux_wire {
	/* Written by the responder after each run of packets. The head comes last. */
	_Alignas(RDMUX_SHM_APART) _Atomic uint64_t ack;
	_Atomic uint64_t head;
	/* Often read and seldom written. A doorbell is 0 while its owner polls. */
	_Alignas(RDMUX_SHM_APART) _Atomic uint32_t responder_doorbell;
	_Atomic uint32_t requester_doorbell;
	atomic_uint wants_news; /* the requester waits for the head to move */
	_Alignas(RDMUX_SHM_APART) uint8_t ring[640];
};

struct rdmux_wire_pool {
	uint8_t *memory;
	struct rdmux_lock lock;
	uint64_t taken[RDMUX_WIRE_SIZES][8];
};

/* The areas that a wire has from the pool, by size: their numbers plus one, or 0. */
struct rdmux_wire_areas {
	uint16_t of[RDMUX_WIRE_SIZES];
};

struct rdmux_wire_writer {
	struct rdmux_ring_writer ring;
	struct rdmux_wire *wire;
	struct rdmux_wire_pool *pool;
	struct rdmux_wire_areas areas;
	struct rdmux_payload_copier copier;
};

/* Each takes the wire with this @index, which is below RDMUX_WIRES. */
void rdmux_wire_start_writing(struct rdmux_wire_writer *writer, struct rdmux_wire_pool *pool,
			      uint32_t index, uint64_t ack);
struct rdmux_wire *rdmux_wire_start_reading(struct rdmux_ring_cursor *head, uint8_t *pool,
					    uint32_t index);

/* Grows the ring for a packet of @length bytes if it can. Returns the longest that it takes. */
uint32_t rdmux_wire_fit(struct rdmux_wire_writer *writer, size_t length);
/* For a ring that has no room: looks again, and grows it if it can. */
RDMUX_APART bool rdmux_wire_make_room(struct rdmux_wire_writer *writer, size_t length);

static inline bool rdmux_wire_has_grown(const struct rdmux_wire_writer *writer)
{
	return writer->areas.of[0] || writer->areas.of[1];
}

/* For a wire that has been idle: takes one step back to its own ring. True if it wrote to it. */
bool rdmux_wire_shrink(struct rdmux_wire_writer *writer);
void rdmux_wire_give_back(struct rdmux_wire_pool *pool, struct rdmux_wire_areas *areas);

#endif
