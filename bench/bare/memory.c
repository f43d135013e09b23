/* memory.c: the limits of shared memory. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bare.h"
#include "util/clock.h"
#include "util/compiler.h"

/* How far a line travels depends on its physical address, so the result is a mean over many. */
#define PLACES (int)(BARE_PLACES_SIZE / sizeof(struct bare_place))

/* A line for each direction, as any transport has; apart, so that no prefetcher pairs them. */
struct bare_place {
	_Alignas(2048) _Atomic uint64_t ping;
	_Alignas(2048) _Atomic uint64_t pong;
};

static void wait_for(_Atomic uint64_t *word, uint64_t value)
{
	while (atomic_load_explicit(word, memory_order_acquire) != value)
		;
}

static void ping(struct bare_place *place, uint64_t value)
{
	atomic_store_explicit(&place->ping, value, memory_order_release);
	wait_for(&place->pong, value);
}

static void pong(struct bare_place *place, uint64_t value)
{
	wait_for(&place->ping, value);
	atomic_store_explicit(&place->pong, value, memory_order_release);
}

double bare_ping_pong(struct bare_place *places, struct bare_job job, bool is_peer)
{
	uint64_t turns = RDMUX_MAX(job.count / PLACES, 1);
	void (*play)(struct bare_place *, uint64_t) = is_peer ? pong : ping;

	for (int i = 0; i < PLACES; i++)
		play(&places[i], UINT64_MAX);

	uint64_t start = rdmux_now();

	for (int i = 0; i < PLACES; i++)
		for (uint64_t turn = 1; turn <= turns; turn++)
			play(&places[i], turn);
	return bare_seconds_since(start) / (double)(2 * PLACES * turns);
}

double bare_cache_line(struct bare_job job)
{
	struct bare_place *places = bare_map(BARE_PLACES_SIZE, MAP_SHARED);
	bool is_peer = bare_fork_peer();
	double seconds = bare_ping_pong(places, job, is_peer);

	if (is_peer)
		_exit(0);
	return seconds;
}

double bare_memcpy(struct bare_job job)
{
	const char *from = bare_map(job.size, MAP_PRIVATE);
	char *to = bare_map(job.size, MAP_SHARED);
	uint64_t start = rdmux_now();

	for (uint64_t i = 0; i < job.count; i++) {
		memcpy(to, from, job.size);
		__asm__ volatile("" : : "r"(to) : "memory"); /* keeps every copy */
	}
	return bare_seconds_since(start) / (double)job.count;
}
