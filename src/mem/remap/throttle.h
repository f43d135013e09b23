/*
 * throttle.h: stops sharing ranges of a size whose registrations are too short to repay it.
 *
 * A share that ends too soon earns a penalty for its size, and each penalty expires after a time
 * in proportion to its cost. So a loop of short registrations wastes a few moves at first and half
 * a percent of its time afterwards, and a program that changes its ways shares again.
 * Times are in nanoseconds. A zeroed structure has no penalties.
 */
#ifndef RDMUX_MEM_REMAP_THROTTLE_H
#define RDMUX_MEM_REMAP_THROTTLE_H

#include <stdbool.h>
#include <stdint.h>

struct rdmux_throttle {
	uint64_t expiry[64]; /* by power of two: when the last penalty expires */
};

/* @length, the number of bytes moved, is not 0. */
bool rdmux_throttle_allows(const struct rdmux_throttle *throttle, uint64_t length, uint64_t now);
void rdmux_throttle_record(struct rdmux_throttle *throttle, uint64_t length, uint64_t began,
			   uint64_t now);

#endif
