/*
 * payoff.h: stops sharing ranges of a size whose registrations do not last long enough to repay it.
 *
 * A share that ends too soon is a strike against its size, and each strike expires after a time
 * in proportion to its cost. So a loop of short registrations wastes a few moves at first and half
 * a percent of its time afterwards, and a program that changes its ways shares again.
 * Times are in nanoseconds. A zeroed structure has no strikes.
 */
#ifndef RDMUX_MEM_REMAP_PAYOFF_H
#define RDMUX_MEM_REMAP_PAYOFF_H

#include <stdbool.h>
#include <stdint.h>

struct rdmux_payoff {
	uint64_t forgiven_at[64]; /* by power of two: when the last strike expires */
};

/* @length, the number of bytes moved, is not 0. */
bool rdmux_payoff_expected(const struct rdmux_payoff *payoff, uint64_t length, uint64_t now);
void rdmux_payoff_record(struct rdmux_payoff *payoff, uint64_t length, uint64_t began,
			 uint64_t now);

#endif
