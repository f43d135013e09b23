/* mr.h: memory regions. Only those with a remote right are known to the engine. */
#ifndef RDMUX_VERBS_MR_H
#define RDMUX_VERBS_MR_H

#include <infiniband/verbs.h>

#include "engine/memory/region.h"

struct rdmux_mr {
	struct ibv_mr ibv;
	struct rdmux_region region; /* registered if it has rights */
};

static inline struct rdmux_mr *rdmux_mr(struct ibv_mr *mr)
{
	return rdmux_container_of(mr, struct rdmux_mr, ibv);
}

/* The engine's rights for the access flags of an MR or a QP. */
static inline uint8_t rdmux_rights_from_access(unsigned access)
{
	return (access & IBV_ACCESS_REMOTE_WRITE ? RDMUX_RIGHT_WRITE : 0) |
	       (access & IBV_ACCESS_REMOTE_READ ? RDMUX_RIGHT_READ : 0) |
	       (access & IBV_ACCESS_REMOTE_ATOMIC ? RDMUX_RIGHT_ATOMIC : 0);
}

#endif
