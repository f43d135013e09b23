/*
 * payload.h: copies long payloads into a ring, through the cache or around it.
 *
 * Between cores that share a cache, stores through it are twice as fast as those that go straight
 * to memory. Between cores that do not, it is the other way round. Processes and virtual
 * processors move, so both ways are timed now and then.
 */
#ifndef RDMUX_NET_SHM_PAYLOAD_H
#define RDMUX_NET_SHM_PAYLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A shorter payload always goes through the cache. */
#define RDMUX_PAYLOAD_LONG 2048

/* Starts as zeroes. */
struct rdmux_payload_copier {
	bool bypassing;
	uint8_t copies;    /* wraps, and so starts the next trial */
	uint32_t costs[2]; /* the least of this trial, by bypassing */
};

/* A release store after this is seen after all the bytes. */
void rdmux_payload_copy(struct rdmux_payload_copier *copier, uint8_t *to, const uint8_t *from,
			size_t length);

#endif
