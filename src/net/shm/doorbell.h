/*
 * doorbell.h: how any peer tells a process which of its rings has news, so that a poll reads one
 * word however many are idle. A process has one for each poll set, and one for its links.
 */
#ifndef RDMUX_NET_SHM_DOORBELL_H
#define RDMUX_NET_SHM_DOORBELL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/counters.h"
#include "util/compiler.h"

#define RDMUX_DOORBELL_WORDS 64
#define RDMUX_DOORBELL_BITS (RDMUX_DOORBELL_WORDS * 64)
/* In nanoseconds. A promise for longer comes from another time namespace. */
#define RDMUX_HELP_LEASE 50000
#define RDMUX_LINK_DOORBELL RDMUX_POLL_SETS
#define RDMUX_DOORBELLS (RDMUX_LINK_DOORBELL + 1)

struct rdmux_doorbell {
	_Alignas(2 * RDMUX_CACHE_LINE) _Atomic uint64_t summary; /* bit n: words[n] is not 0 */
	atomic_uint asleep; /* nobody polls, so a ringer must also write to the socket */
	_Atomic uint64_t words[RDMUX_DOORBELL_WORDS];
};

struct rdmux_doorbells {
	struct rdmux_doorbell of[RDMUX_DOORBELLS];
	/* A peer has many writes, and asks for a thread that spins; and until when one does. */
	_Alignas(2 * RDMUX_CACHE_LINE) atomic_uint help_wanted;
	_Atomic uint64_t helping_until;
};

/* What a peer is given to ring. It is never 0. */
static inline uint32_t rdmux_doorbell_number(unsigned doorbell, unsigned bit)
{
	return (doorbell + 1) * RDMUX_DOORBELL_BITS + bit;
}

/* False if it was set already. */
static inline bool rdmux_doorbell_set(_Atomic uint64_t *word, unsigned bit)
{
	if (atomic_load(word) >> bit & 1)
		return false;
	atomic_fetch_or(word, UINT64_C(1) << bit);
	return true;
}

/*
 * Call it after a fence. True if the owner must be woken too. Sequentially consistent, as is the
 * owner's setting of asleep before it looks at the summary: one of the two sees the other.
 */
static inline bool rdmux_doorbell_ring(struct rdmux_doorbells *doorbells, uint32_t number)
{
	struct rdmux_doorbell *doorbell =
		&doorbells->of[RDMUX_MIN(number / RDMUX_DOORBELL_BITS - 1, RDMUX_DOORBELLS - 1)];
	unsigned bit = number % RDMUX_DOORBELL_BITS;
	bool first = rdmux_doorbell_set(&doorbell->words[bit / 64], bit % 64);

	first |= rdmux_doorbell_set(&doorbell->summary, bit / 64);
	return first && atomic_load(&doorbell->asleep);
}

static inline bool rdmux_doorbell_has_rung(const struct rdmux_doorbell *doorbell)
{
	return atomic_load(&doorbell->summary);
}

static inline void rdmux_doorbell_collect(struct rdmux_doorbell *doorbell,
					  void (*rung)(unsigned doorbell, unsigned bit),
					  unsigned index)
{
	for (uint64_t words = atomic_exchange(&doorbell->summary, 0); words; words &= words - 1) {
		unsigned word = __builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&doorbell->words[word], 0); bits;
		     bits &= bits - 1)
			rung(index, word * 64 + __builtin_ctzll(bits));
	}
}

#endif
