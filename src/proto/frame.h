/*
 * frame.h: what travels on a link. Numbers are little-endian; docs/wire-format.md has the layout.
 *
 * Request frames are numbered in each direction, by counting. Every frame acknowledges: `ack` is
 * the number of the first request that its sender has not finished with, and a reply is about
 * that very request. Any other request has succeeded once it is acknowledged.
 *
 * A request names the frame before it on its channel, if that is still in flight. When one is
 * refused the responder skips those that follow from it, and the requester sends them again. So
 * the responder keeps no state for a channel, and a channel never holds up another.
 */
#ifndef RDMUX_PROTO_FRAME_H
#define RDMUX_PROTO_FRAME_H

#include <endian.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "proto/request.h"

/* Requests in flight on a link, in each direction. */
#define RDMUX_WINDOW 512
/* Messages that can be under way in pieces on a link, in each direction. */
#define RDMUX_LANES 4

#define RDMUX_LARGEST_MTU_SHIFT 31

/* Requests come first: their types are those of enum rdmux_operation. */
enum rdmux_frame_type {
	RDMUX_FRAME_DATA = 8, /* reply: what a read or an atomic fetched */
	RDMUX_FRAME_REFUSAL,  /* reply: sequence is the reason; token, key and data its details */
	RDMUX_FRAME_ACK,
	RDMUX_FRAME_CANCEL,  /* the message in this lane will not be finished */
	RDMUX_FRAME_WELCOME, /* the acceptor has taken the connection as its link to the dialer */
	/* Only between hosts. Each has a number in `behind`. */
	RDMUX_FRAME_QUERY,     /* your frames came late: which requests have you given up? */
	RDMUX_FRAME_WITHDRAWN, /* the answer to that query: a bit for each request in the window */
	RDMUX_FRAME_PATIENCE,  /* a request may wait for so many minutes of silence */
};

enum rdmux_frame_flag {
	RDMUX_FRAME_FIRST = 1 << 0,
	RDMUX_FRAME_LAST = 1 << 1,
	RDMUX_FRAME_WHOLE = RDMUX_FRAME_FIRST | RDMUX_FRAME_LAST,
	RDMUX_FRAME_NOTIFY = 1 << 2,
	RDMUX_FRAME_FETCH = 1 << 3, /* an atomic that wants the old values */
	RDMUX_FRAME_UNRELIABLE =
		1 << 4, /* drop it and do not refuse it, unless the receiver is busy */
	RDMUX_FRAME_HURRIED = 1 << 5,  /* drop it even then */
	RDMUX_FRAME_LATE = 1 << 6,     /* a refusal after which later frames were not skipped */
	RDMUX_FRAME_INJECTED = 1 << 7, /* a fault: refuse it, for the reason in reads */
};

struct __attribute__((packed, may_alias)) rdmux_frame {
	uint8_t type, flags;
	uint16_t ack;
	uint16_t behind; /* how many requests back the channel's frame before is, or 0 */
	uint8_t lane, service;
	/* Requests and refusals. */
	uint16_t endpoint, source;
	uint32_t sequence;
	uint8_t mtu_shift, reads;
	uint16_t marks;
	uint64_t token, key, data;
	/* Requests, except a send in one frame. */
	uint64_t address, length, offset;
	uint32_t count; /* the bytes that a read asks for */
	uint8_t atomic_op, atomic_type;
	uint16_t reserved;
};

#define RDMUX_HEAD_SHORT offsetof(struct rdmux_frame, endpoint)
#define RDMUX_HEAD_MEDIUM offsetof(struct rdmux_frame, address)
#define RDMUX_HEAD_LONG sizeof(struct rdmux_frame)

_Static_assert(RDMUX_HEAD_SHORT == 8 && RDMUX_HEAD_MEDIUM == 44 && RDMUX_HEAD_LONG == 76,
	       "a send of 16 bytes fills one cache line");

static inline bool rdmux_frame_is_request(uint8_t type)
{
	return type <= RDMUX_ATOMIC;
}

static inline bool rdmux_frame_is_whole(uint8_t flags)
{
	return (flags & RDMUX_FRAME_WHOLE) == RDMUX_FRAME_WHOLE;
}

static inline size_t rdmux_frame_head(uint8_t type, uint8_t flags)
{
	if (type == RDMUX_SEND && rdmux_frame_is_whole(flags))
		return RDMUX_HEAD_MEDIUM;
	if (rdmux_frame_is_request(type))
		return RDMUX_HEAD_LONG;
	return type == RDMUX_FRAME_REFUSAL ? RDMUX_HEAD_MEDIUM : RDMUX_HEAD_SHORT;
}

/* Between the wire's byte order and ours, in either direction, for the first @head bytes. */
static inline void rdmux_frame_swap(struct rdmux_frame *frame, size_t head)
{
	if (BYTE_ORDER == LITTLE_ENDIAN)
		return;
	frame->ack = htole16(frame->ack);
	frame->behind = htole16(frame->behind);
	if (head == RDMUX_HEAD_SHORT)
		return;
	frame->endpoint = htole16(frame->endpoint);
	frame->source = htole16(frame->source);
	frame->sequence = htole32(frame->sequence);
	frame->marks = htole16(frame->marks);
	frame->token = htole64(frame->token);
	frame->key = htole64(frame->key);
	frame->data = htole64(frame->data);
	if (head == RDMUX_HEAD_MEDIUM)
		return;
	frame->address = htole64(frame->address);
	frame->length = htole64(frame->length);
	frame->offset = htole64(frame->offset);
	frame->count = htole32(frame->count);
}

/* Copies the head of a frame of @length bytes, reading each once. Returns its size or -EPROTO. */
static inline int rdmux_frame_decode(const uint8_t *bytes, uint32_t length,
				     struct rdmux_frame *frame)
{
	uint8_t *to = (uint8_t *)frame;

	if (length < RDMUX_HEAD_SHORT)
		return -EPROTO;
	memcpy(to, bytes, RDMUX_HEAD_SHORT);
	/* From here on the compiler may not go back to the peer's memory for these. */
	__asm__ volatile("" ::: "memory");

	size_t head = rdmux_frame_head(frame->type, frame->flags);

	if (length < head)
		return -EPROTO;
	if (head >= RDMUX_HEAD_MEDIUM)
		memcpy(to + RDMUX_HEAD_SHORT, bytes + RDMUX_HEAD_SHORT,
		       RDMUX_HEAD_MEDIUM - RDMUX_HEAD_SHORT);
	if (head == RDMUX_HEAD_LONG)
		memcpy(to + RDMUX_HEAD_MEDIUM, bytes + RDMUX_HEAD_MEDIUM,
		       RDMUX_HEAD_LONG - RDMUX_HEAD_MEDIUM);
	__asm__ volatile("" ::: "memory");
	rdmux_frame_swap(frame, head);
	if (head == RDMUX_HEAD_MEDIUM) {
		frame->address = 0;
		frame->length = length - head;
		frame->offset = 0;
	}
	return (int)head;
}

#endif
