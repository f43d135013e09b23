#include "mem/remap/throttle.h"

#include "util/clock.h"
#include "util/compiler.h"

#define PENALTIES_ALLOWED 8

/* Both in multiples of the cost. */
#define LIFETIME_TO_REPAY 10
#define PENALTY_LIFETIME 200

static unsigned size_class(uint64_t length)
{
	return 63 - (unsigned)__builtin_clzll(length);
}

/* There and back: a fixed part, and about a nanosecond a byte. */
static uint64_t cost(unsigned order)
{
	return 100 * RDMUX_MICROSECOND + (UINT64_C(1) << order);
}

bool rdmux_throttle_allows(const struct rdmux_throttle *throttle, uint64_t length, uint64_t now)
{
	unsigned order = size_class(length);

	return throttle->expiry[order] <=
	       now + cost(order) * PENALTY_LIFETIME * (PENALTIES_ALLOWED - 1);
}

void rdmux_throttle_record(struct rdmux_throttle *throttle, uint64_t length, uint64_t began,
			   uint64_t now)
{
	unsigned order = size_class(length);
	uint64_t penalty = cost(order) * PENALTY_LIFETIME;
	uint64_t *expiry = &throttle->expiry[order];

	if (now - began >= cost(order) * LIFETIME_TO_REPAY)
		return;
	/* Capped, so that one batch of releases does not stop sharing for long. */
	*expiry = RDMUX_MIN(RDMUX_MAX(*expiry, now) + penalty, now + penalty * PENALTIES_ALLOWED);
}
