/* pd.h: protection domains, and the parent domains that wrap them. Safe from any thread. */
#ifndef RDMUX_VERBS_BASE_PD_H
#define RDMUX_VERBS_BASE_PD_H

#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "util/compiler.h"

struct rdmux_pd {
	struct ibv_pd ibv;
	uint32_t domain;
	atomic_uint users; /* whatever was made in it, and parent domains */
	/* Zero but in a parent domain, which has the domain number of the PD that it wraps. */
	struct ibv_parent_domain_init_attr parent;
};

static inline struct rdmux_pd *rdmux_pd(struct ibv_pd *pd)
{
	return rdmux_container_of(pd, struct rdmux_pd, ibv);
}

/* A parent domain's allocator is told these, as the low half of its resource_type. */
enum rdmux_ring_kind {
	RDMUX_RING_SEND = 1,
	RDMUX_RING_RECEIVE,
	RDMUX_RING_COMPLETION,
};

/* No lock. Memory for a queue, from the allocator of @pd if there is one. @pd may be NULL. */
void *rdmux_ring_allocate(struct ibv_pd *pd, enum rdmux_ring_kind kind, size_t count, size_t size);
/* No lock. Harmless for NULL. */
void rdmux_ring_free(void *ring);

/* The context's operations. */
struct ibv_pd *rdmux_parent_domain_allocate(struct ibv_context *context,
					    struct ibv_parent_domain_init_attr *attr);
struct ibv_td *rdmux_thread_domain_allocate(struct ibv_context *context,
					    struct ibv_td_init_attr *attr);
int rdmux_thread_domain_free(struct ibv_td *td);

#endif
