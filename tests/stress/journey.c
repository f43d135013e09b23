#include "stress/journey.h"

#include <err.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/clock.h"

/* Counted, because a busy machine makes any wait long. */
#define WAITS_IN_A_STALL 300
#define HANG (25 * RDMUX_SECOND)

static unsigned waits;

void journey_begin(struct journey *journey)
{
	journey->memory = aligned_alloc(getpagesize(), JOURNEY_BYTES);
	if (!journey->memory)
		err(1, "aligned_alloc");
	for (size_t i = 0; i < JOURNEY_LONG; i++)
		journey->memory[i] = 1 + i % 251;
	journey->start = rdmux_now();
	waits = 0;
}

void journey_end(struct journey *journey)
{
	free(journey->memory);
}

void journey_wait(const struct journey *journey)
{
	if (rdmux_now() - journey->start > HANG)
		errx(1, "the journey hangs");
	if (++waits > WAITS_IN_A_STALL && journey->when_stalled)
		journey->when_stalled();
	usleep(100);
}

bool journey_check(const struct journey *journey, size_t length)
{
	for (enum part part = SENT; part < PARTS; part++)
		for (size_t i = 0; i < length; i++)
			if (journey_part(journey, part)[i] != journey->memory[i])
				errx(1, "byte %zu of %zu in part %d is wrong", i, length, part);
	return true;
}
