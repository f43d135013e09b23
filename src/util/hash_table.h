/*
 * hash_table.h: an intrusive hash table with 64-bit keys. Entries with equal keys keep their order.
 * It cannot fail: without the memory to grow, it only gets slower. The owner locks it.
 */
#ifndef RDMUX_UTIL_HASH_TABLE_H
#define RDMUX_UTIL_HASH_TABLE_H

#include <stdint.h>

#include "util/compiler.h"
#include "util/hash.h"
#include "util/list.h"

struct rdmux_hash_entry {
	struct rdmux_list node;
	uint64_t key;
};

struct rdmux_hash_table {
	struct rdmux_list *buckets;
	size_t mask, count;
	struct rdmux_list first_bucket;
};

#define RDMUX_HASH_TABLE_INIT(name)                                                                \
	{                                                                                          \
		&(name).first_bucket, .first_bucket = RDMUX_LIST_INIT((name).first_bucket)         \
	}

RDMUX_API void rdmux_hash_table_init(struct rdmux_hash_table *table);
/* Forgets the entries without touching them, and leaves the table empty. */
RDMUX_API void rdmux_hash_table_clear(struct rdmux_hash_table *table);
RDMUX_API RDMUX_COLD void rdmux_hash_table_grow(struct rdmux_hash_table *table);

static inline uint64_t rdmux_mix(uint64_t value)
{
	value = (value ^ (value >> 32)) * RDMUX_HASH_MULTIPLIER;
	return value ^ (value >> 32);
}

/* The list that holds the entries with @key, among others. */
static inline struct rdmux_list *rdmux_hash_table_bucket(const struct rdmux_hash_table *table,
							 uint64_t key)
{
	return &table->buckets[rdmux_mix(key) & table->mask];
}

static inline void rdmux_hash_table_add(struct rdmux_hash_table *table,
					struct rdmux_hash_entry *entry, uint64_t key)
{
	if (rdmux_unlikely(table->count++ > table->mask))
		rdmux_hash_table_grow(table);
	entry->key = key;
	rdmux_list_append(rdmux_hash_table_bucket(table, key), &entry->node);
}

static inline void rdmux_hash_table_remove(struct rdmux_hash_table *table,
					   struct rdmux_hash_entry *entry)
{
	table->count--;
	rdmux_list_remove(&entry->node);
}

static inline struct rdmux_hash_entry *rdmux_hash_table_find(const struct rdmux_hash_table *table,
							     uint64_t key)
{
	struct rdmux_list *bucket = rdmux_hash_table_bucket(table, key);

	rdmux_list_for_each(node, bucket) {
		struct rdmux_hash_entry *entry =
			rdmux_container_of(node, struct rdmux_hash_entry, node);

		if (entry->key == key)
			return entry;
	}
	return NULL;
}

#endif
