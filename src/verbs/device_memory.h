/* device_memory.h: the context's operations on memory of the device's own. Safe from any thread. */
#ifndef RDMUX_VERBS_DEVICE_MEMORY_H
#define RDMUX_VERBS_DEVICE_MEMORY_H

#include <infiniband/verbs.h>

/* Bytes for each context. */
#define RDMUX_DEVICE_MEMORY (1u << 20)

struct ibv_dm *rdmux_device_memory_allocate(struct ibv_context *context,
					    struct ibv_alloc_dm_attr *attr);
int rdmux_device_memory_free(struct ibv_dm *dm);
struct ibv_mr *rdmux_device_memory_register(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
					    size_t length, unsigned access);

#endif
