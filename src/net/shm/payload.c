#include "net/shm/payload.h"

#include <stdatomic.h>
#include <string.h>

#include "util/clock.h"
#include "util/iov.h"

/* So many copies of each way end a round. The least time counts, as any may be interrupted. */
#define TRIAL 4
#define FIRST_TIMED (UINT8_MAX + 1 - 2 * TRIAL)

#ifdef __SSE2__
#include <emmintrin.h>

static void copy_around_cache(uint8_t *to, const uint8_t *from, size_t length)
{
	size_t end = length - length % RDMUX_CACHE_LINE;

#pragma GCC unroll 4
	for (size_t at = 0; at < end; at += sizeof(__m128i))
		_mm_stream_si128((__m128i *)(void *)(to + at),
				 _mm_loadu_si128((const __m128i *)(const void *)(from + at)));
	memcpy(to + end, from + end, length - end);
	/* No other fence orders these stores. */
	_mm_sfence();
}
#else
#define copy_around_cache memcpy
#endif

static void copy(bool bypassing, uint8_t *to, const uint8_t *from, size_t length)
{
	size_t start = -(uintptr_t)to % RDMUX_CACHE_LINE;

	if (bypassing)
		copy_around_cache(to + start, from + start, length - start);
	else
		memcpy(to + start, from + start, length - start);
	/* Last, because the consumer may be spinning on this line. */
	memcpy(to, from, start);
}

static uint32_t cost_of_copy(bool bypassing, uint8_t *to, const uint8_t *from, size_t length)
{
	uint64_t start = rdmux_now();

	copy(bypassing, to, from, length);
	/* Waits for the stores. */
	atomic_thread_fence(memory_order_seq_cst);
	return (uint32_t)((rdmux_now() - start) * RDMUX_PAYLOAD_LONG / length);
}

void rdmux_payload_copy(struct rdmux_payload_copier *copier, uint8_t *to, const uint8_t *from,
			size_t length)
{
	if (length < RDMUX_PAYLOAD_LONG) {
		rdmux_copy(to, from, length);
		return;
	}

	int timed = copier->copies++ - FIRST_TIMED;

	if (timed < 0) {
		copy(copier->bypassing, to, from, length);
		return;
	}

	bool bypassing = copier->bypassing != (timed >= TRIAL);
	uint32_t cost = cost_of_copy(bypassing, to, from, length);

	if (timed % TRIAL == 0 || cost < copier->costs[bypassing])
		copier->costs[bypassing] = cost;
	/* The reader pays too, for it has to fetch such bytes from memory. */
	if (!copier->copies)
		copier->bypassing = 3 * copier->costs[true] < 2 * copier->costs[false];
}
