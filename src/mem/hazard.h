/*
 * hazard.h: how a peer says which key and endpoint it is using on the direct path.
 *
 * The initiator marks one of the link's hazard slots, then reads the target's table, copies, and
 * clears the slot. The target withdraws a key or shuts a QPC, then waits until no slot names it.
 * Both steps are sequentially consistent, so one of the two sees the other.
 */
#ifndef RDMUX_MEM_HAZARD_H
#define RDMUX_MEM_HAZARD_H

#include "runtime/engine.h"

/* A mark: the hash of the key, the endpoint, and these flags. Zero is free. */
#define RDMUX_MARK_KEY ((uint64_t)UINT32_MAX)
#define RDMUX_MARK_ENDPOINT_SHIFT 32
#define RDMUX_MARK_ENDPOINT ((uint64_t)UINT16_MAX << RDMUX_MARK_ENDPOINT_SHIFT)
#define RDMUX_MARK_IN_USE (UINT64_C(1) << 48)
#define RDMUX_MARK_CMA (UINT64_C(1) << 49)

static inline uint64_t rdmux_direct_key_mark(uint64_t key)
{
	return (key ^ key >> 32) & RDMUX_MARK_KEY;
}

/* Hold no lock. Waits until no peer's mark, under @mask, is @value. */
static inline void rdmux_hazard_await(uint64_t mask, uint64_t value)
{
	for (unsigned round = 0;; round++) {
		rdmux_engine_lock();

		bool in_use = rdmux_upcalls.peers_use(mask, value);

		rdmux_engine_unlock();
		if (!in_use)
			return;
		rdmux_back_off(round);
	}
}

#endif
