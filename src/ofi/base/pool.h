/*
 * pool.h: objects of one size, which are reused and freed only all together, so that the fast
 * paths allocate nothing. The last one put back is the next one out. The owner locks it.
 */
#ifndef RDMUX_OFI_BASE_POOL_H
#define RDMUX_OFI_BASE_POOL_H

#include <string.h>

#include "util/compiler.h"

struct ofi_pool_link {
	struct ofi_pool_link *next;
};

/* Set @size and zero the rest. */
struct ofi_pool {
	size_t size;
	struct ofi_pool_link *spare, *slabs;
};

RDMUX_COLD void ofi_pool_grow(struct ofi_pool *pool);
/* Frees every object, put back or not. */
void ofi_pool_destroy(struct ofi_pool *pool);

/* An object with any contents, or NULL. */
static inline void *ofi_pool_get(struct ofi_pool *pool)
{
	if (rdmux_unlikely(!pool->spare))
		ofi_pool_grow(pool);

	struct ofi_pool_link *object = pool->spare;

	if (object)
		memcpy(&pool->spare, object, sizeof(struct ofi_pool_link));
	return object;
}

static inline void ofi_pool_put(struct ofi_pool *pool, void *object)
{
	/* The object has a type of its own, which only a copy of bytes may alias. */
	memcpy(object, &pool->spare, sizeof(struct ofi_pool_link));
	pool->spare = object;
}

#endif
