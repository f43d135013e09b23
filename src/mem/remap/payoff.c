#include "mem/remap/payoff.h"

#include "util/clock.h"
#include "util/compiler.h"

#define STRIKES_ALLOWED 8

/* Both in multiples of the cost. */
#define LIFETIME_TO_REPAY 10
#define STRIKE_LIFETIME 200

static unsigned size_class(uint64_t length)
{
	return 63 - (unsigned)__builtin_clzll(length);
}

/* There and back: a fixed part, and about a nanosecond a byte. */
static uint64_t cost(unsigned order)
{
	return 100 * RDMUX_MICROSECOND + (UINT64_C(1) << order);
}

bool rdmux_payoff_expected(const struct rdmux_payoff *payoff, uint64_t length, uint64_t now)
{
	unsigned order = size_class(length);

	return payoff->forgiven_at[order] <=
	       now + cost(order) * STRIKE_LIFETIME * (STRIKES_ALLOWED - 1);
}

void rdmux_payoff_record(struct rdmux_payoff *payoff, uint64_t length, uint64_t began, uint64_t now)
{
	unsigned order = size_class(length);
	uint64_t strike = cost(order) * STRIKE_LIFETIME;
	uint64_t *forgiven_at = &payoff->forgiven_at[order];

	if (now - began >= cost(order) * LIFETIME_TO_REPAY)
		return;
	/* Capped, so that one batch of releases does not stop sharing for long. */
	*forgiven_at =
		RDMUX_MIN(RDMUX_MAX(*forgiven_at, now) + strike, now + strike * STRIKES_ALLOWED);
}
