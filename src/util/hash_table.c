#include "util/hash_table.h"

#include <stdlib.h>

void rdmux_hash_table_init(struct rdmux_hash_table *table)
{
	*table = (struct rdmux_hash_table){ .buckets = &table->first_bucket };
	rdmux_list_init(&table->first_bucket);
}

void rdmux_hash_table_clear(struct rdmux_hash_table *table)
{
	if (table->mask)
		free(table->buckets);
	rdmux_hash_table_init(table);
}

void rdmux_hash_table_grow(struct rdmux_hash_table *table)
{
	size_t old_size = table->mask + 1, size = 4 * old_size;
	struct rdmux_list *old = table->buckets,
			  *buckets = reallocarray(NULL, size, sizeof(*buckets));

	if (!buckets)
		return;
	for (size_t i = 0; i < size; i++)
		rdmux_list_init(&buckets[i]);
	table->buckets = buckets;
	table->mask = size - 1;
	for (size_t i = 0; i < old_size; i++)
		rdmux_list_for_each(node, &old[i]) {
			uint64_t key = rdmux_container_of(node, struct rdmux_hash_entry, node)->key;

			rdmux_list_append(rdmux_hash_table_bucket(table, key), node);
		}
	if (old != &table->first_bucket)
		free(old);
}
