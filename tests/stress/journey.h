/*
 * journey.h: a short use of an interface, from the first call to the last, with both ends in the
 * calling process. Bytes arrive in memory that was never initialised, and are compared.
 *
 * A journey returns false if a call fails or an operation completes with an error, and gives back
 * all it took either way. Wrong bytes and hangs end the program.
 */
#ifndef TESTS_STRESS_JOURNEY_H
#define TESTS_STRESS_JOURNEY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Operations have each of these lengths in turn. */
#define JOURNEY_SHORT 100
#define JOURNEY_LONG (256 << 10)
/* The source, and the targets of a send, a write and a read. */
enum part {
	SOURCE,
	SENT,
	WRITTEN,
	READ_BACK,
	PARTS
};
#define JOURNEY_BYTES (PARTS * JOURNEY_LONG)

struct journey {
	uint8_t *memory; /* whole pages, from the heap */
	uint64_t start;
	void (*when_stalled)(void); /* optional: called while it waits, once it has taken a while */
};

void journey_begin(struct journey *journey);
void journey_end(struct journey *journey);
/* Call it in every loop that waits. */
void journey_wait(const struct journey *journey);
/* Returns true. */
bool journey_check(const struct journey *journey, size_t length);

static inline uint8_t *journey_part(const struct journey *journey, enum part part)
{
	return journey->memory + part * JOURNEY_LONG;
}

/* Optional. Does libfabric's own part of the start, which does not survive a lack of memory. */
void journey_start_libfabric(void);

bool journey_through_verbs(const struct journey *journey);
bool journey_through_rdma_cm(const struct journey *journey);
bool journey_through_libfabric(const struct journey *journey);
bool journey_through_scif(const struct journey *journey);

#endif
