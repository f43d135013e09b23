/*
 * bell.h: one page through which any peer tells a process which parked connection has news, so
 * that a poll reads one word however many peers are idle.
 */
#ifndef RDMUX_NET_SHM_BELL_H
#define RDMUX_NET_SHM_BELL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define RDMUX_BELL_WORDS 64
#define RDMUX_BELL_BITS (RDMUX_BELL_WORDS * 64)

struct rdmux_bell {
	_Atomic uint64_t summary; /* bit n: words[n] may have a bit set */
	atomic_uint asleep;       /* nobody polls, so a ringer must also write to the socket */
	_Atomic uint64_t words[RDMUX_BELL_WORDS];
};

/*
 * True if the owner must be woken too. Sequentially consistent, as is the owner's setting of
 * asleep before it looks at the summary: one of the two sees the other.
 */
static inline bool rdmux_bell_ring(struct rdmux_bell *bell, unsigned bit)
{
	atomic_fetch_or(&bell->words[bit / 64], UINT64_C(1) << bit % 64);
	atomic_fetch_or(&bell->summary, UINT64_C(1) << bit / 64);
	return atomic_load(&bell->asleep);
}

static inline void rdmux_bell_collect(struct rdmux_bell *bell, void (*rung)(unsigned bit))
{
	if (!atomic_load(&bell->summary))
		return;
	for (uint64_t words = atomic_exchange(&bell->summary, 0); words; words &= words - 1) {
		unsigned word = __builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&bell->words[word], 0); bits; bits &= bits - 1)
			rung(word * 64 + __builtin_ctzll(bits));
	}
}

#endif
