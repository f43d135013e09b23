/*
 * rkey_cache.h: what a channel remembers of its last write or read through a mapping. While the
 * peer's table has not changed, a request that asks for no more needs no look-up and no validation.
 */
#ifndef RDMUX_CORE_RKEY_CACHE_H
#define RDMUX_CORE_RKEY_CACHE_H

#include <stdbool.h>
#include <stdint.h>

/* The records of the peer's table that a validation rests on, and their versions at the time. */
struct rdmux_grounds {
	const _Atomic uint64_t *qpc_version, *entry_version;
	uint64_t qpc_seen, entry_seen;
	_Atomic uint32_t *psn; /* NULL unless the QPC checks PSNs */
};

static inline bool rdmux_grounds_hold(const struct rdmux_grounds *grounds)
{
	return *grounds->qpc_version == grounds->qpc_seen &&
	       *grounds->entry_version == grounds->entry_seen;
}

/* Zero allows nothing. */
struct rdmux_rkey_cache {
	uint8_t operation, reads;
	uint64_t key, token, longest;
	/* The mapped part of the region: its address as requests give it, and where it is here. */
	uint64_t address, length;
	uint8_t *mapped;
	struct rdmux_grounds grounds;
	const struct rdmux_table *table;
	/* The slot that it tries first, what it marks that with, and where it counts there. */
	struct rdmux_hazard_slot *hazard;
	uint64_t mark;
	struct rdmux_direct_count *count;
};

#endif
