/*
 * table.h: the QPCs and keys that a process publishes for the direct path.
 *
 * Peers map it read-only, except the sequence numbers. Each record has a version, which is odd
 * while its owner changes it, so readers take no lock and never wait: a record that is changing
 * or missing sends them to the responder.
 *
 * Threading: hold the engine lock to change our own table.
 */
#ifndef RDMUX_MEM_TABLE_H
#define RDMUX_MEM_TABLE_H

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "mem/memfd.h"
#include "mem/validate.h"
#include "proto/qpc.h"
#include "util/hash.h"

#define RDMUX_TABLE_ENTRY_BITS 18
#define RDMUX_TABLE_ENTRIES (1u << RDMUX_TABLE_ENTRY_BITS)
/* A key is at its hash or one of the next few entries, or it is not published. */
#define RDMUX_TABLE_PROBES 8
#define RDMUX_TABLE_NO_ENTRY UINT32_MAX

/* A region as peers see it. An entry with no rights is free. */
struct rdmux_entry {
	struct rdmux_bounds bounds;
	uint64_t address; /* of its first byte in the owner, for cross-memory attach */
	/* The part that can be mapped: where it is in the region, and in the file. */
	uint64_t map_start, map_length, file_offset;
	struct rdmux_memfd memfd; /* that file, unless it is the page file */
};

#define RDMUX_WORDS_OF(type) (sizeof(type) / sizeof(uint64_t))

struct rdmux_qpc_record {
	_Atomic uint64_t version;
	_Atomic uint64_t words[RDMUX_WORDS_OF(struct rdmux_qpc)];
};

struct rdmux_entry_record {
	_Atomic uint64_t version;
	_Atomic uint64_t words[RDMUX_WORDS_OF(struct rdmux_entry)];
};

struct rdmux_table {
	/* A robust futex of the progress thread: the kernel marks it before a death can be seen. */
	_Atomic uint32_t owner;
	atomic_uint moving_pages; /* cross-memory attach must keep away */
	uint64_t probe_address;   /* where the owner keeps its generation */
	_Alignas(RDMUX_CACHE_LINE) struct rdmux_qpc_record qpcs[RDMUX_ENDPOINTS];
	struct rdmux_entry_record entries[RDMUX_TABLE_ENTRIES + RDMUX_TABLE_PROBES];
};

/* Written by whoever carries out an endpoint's request: the responder, or the initiator. */
struct rdmux_psns {
	struct {
		_Alignas(RDMUX_CACHE_LINE) _Atomic uint32_t next;
	} of[RDMUX_ENDPOINTS];
};

struct rdmux_table_view {
	struct rdmux_table *table;
	struct rdmux_psns *psns;
};

/* Our own. Its pointers are NULL while the engine is not started. */
extern struct rdmux_table_view rdmux_own_table;

int rdmux_table_create(const uint64_t *generation);
void rdmux_table_destroy(void);
int rdmux_table_fd(void);
/* Called by the progress thread, which lives as long as the program does. */
void rdmux_table_tie_to_this_thread(void);

void rdmux_table_set_qpc(uint16_t endpoint, const struct rdmux_qpc *qpc);
/* Returns the index for rdmux_table_remove, which is RDMUX_TABLE_NO_ENTRY if there is no room. */
uint32_t rdmux_table_add(const struct rdmux_entry *entry);
void rdmux_table_remove(uint32_t index);

/* A peer's. Unmapping is harmless for a view that is zero. */
int rdmux_table_map(int fd, struct rdmux_table_view *view);
void rdmux_table_unmap(struct rdmux_table_view *view);

/* Of the key's lower half only, so that short-lived keys can be new and yet reuse warm entries. */
static inline uint32_t rdmux_table_hash(uint32_t domain, uint64_t key)
{
	return (uint32_t)(((uint32_t)key | (uint64_t)domain << 32) * RDMUX_HASH_MULTIPLIER >>
			  (64 - RDMUX_TABLE_ENTRY_BITS));
}

static inline bool rdmux_table_owner_lives(const struct rdmux_table *table)
{
	return !(rdmux_load(&table->owner) & FUTEX_OWNER_DIED);
}

/* Copies a record's words. Returns the version that they belong to, or 0 if they are unusable. */
static inline uint64_t rdmux_record_read(const _Atomic uint64_t *version,
					 const _Atomic uint64_t *words, size_t count, uint8_t *to)
{
	/* Sequentially consistent, to come after the reader has marked its hazard slot in use. */
	uint64_t before = atomic_load(version);

#pragma GCC unroll 16
	for (size_t i = 0; i < count; i++) {
		uint64_t word = rdmux_load(&words[i]);

		memcpy(to + i * sizeof(word), &word, sizeof(word));
	}
	atomic_thread_fence(memory_order_acquire);
	if (before % 2 || rdmux_load(version) != before)
		return 0;
	return before;
}

#endif
