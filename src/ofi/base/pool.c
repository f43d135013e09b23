#include "ofi/base/pool.h"

#include <stdint.h>
#include <stdlib.h>

#define SLAB_BYTES 8192

/* A slab is one cache line that links it to the next, and then its objects. */
void ofi_pool_grow(struct ofi_pool *pool)
{
	size_t stride = (pool->size + RDMUX_CACHE_LINE - 1) / RDMUX_CACHE_LINE * RDMUX_CACHE_LINE;
	size_t count = RDMUX_MAX(SLAB_BYTES / stride, 1);
	struct ofi_pool_link *slab =
		aligned_alloc(RDMUX_CACHE_LINE, RDMUX_CACHE_LINE + count * stride);

	if (!slab)
		return;
	slab->next = pool->slabs;
	pool->slabs = slab;
	while (count--)
		ofi_pool_put(pool, (uint8_t *)slab + RDMUX_CACHE_LINE + count * stride);
}

void ofi_pool_destroy(struct ofi_pool *pool)
{
	while (pool->slabs) {
		struct ofi_pool_link *slab = pool->slabs;

		pool->slabs = slab->next;
		free(slab);
	}
	pool->spare = NULL;
}
