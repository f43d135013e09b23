/*
 * table.h: an intrusive hash table with 64-bit keys. Entries with equal keys keep their order.
 * It cannot fail: without the memory to grow, it only gets slower. The owner locks it.
 */
#ifndef RDMUX_OFI_TABLE_H
#define RDMUX_OFI_TABLE_H

#include <stdint.h>

#include "util/compiler.h"
#include "util/hash.h"
#include "util/list.h"

struct ofi_entry {
	struct rdmux_list node;
	uint64_t key;
};

struct ofi_table {
	struct rdmux_list *buckets;
	size_t mask, count;
	struct rdmux_list first_bucket;
};

void ofi_table_init(struct ofi_table *table);
/* Forgets the entries without touching them, and leaves the table empty. */
void ofi_table_clear(struct ofi_table *table);
RDMUX_COLD void ofi_table_grow(struct ofi_table *table);

static inline uint64_t ofi_mix(uint64_t value)
{
	value = (value ^ (value >> 32)) * RDMUX_HASH_MULTIPLIER;
	return value ^ (value >> 32);
}

/* The list that holds the entries with @key, among others. */
static inline struct rdmux_list *ofi_table_bucket(const struct ofi_table *table, uint64_t key)
{
	return &table->buckets[ofi_mix(key) & table->mask];
}

static inline void ofi_table_add(struct ofi_table *table, struct ofi_entry *entry, uint64_t key)
{
	if (rdmux_unlikely(table->count++ > table->mask))
		ofi_table_grow(table);
	entry->key = key;
	rdmux_list_append(ofi_table_bucket(table, key), &entry->node);
}

static inline void ofi_table_remove(struct ofi_table *table, struct ofi_entry *entry)
{
	table->count--;
	rdmux_list_remove(&entry->node);
}

static inline struct ofi_entry *ofi_table_find(const struct ofi_table *table, uint64_t key)
{
	struct rdmux_list *bucket = ofi_table_bucket(table, key);

	rdmux_list_for_each(node, bucket) {
		struct ofi_entry *entry = rdmux_container_of(node, struct ofi_entry, node);

		if (entry->key == key)
			return entry;
	}
	return NULL;
}

#endif
