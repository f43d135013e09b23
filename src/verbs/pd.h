/* pd.h: protection domains. Safe from any thread. */
#ifndef RDMUX_VERBS_PD_H
#define RDMUX_VERBS_PD_H

#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "util/compiler.h"

struct rdmux_pd {
	struct ibv_pd ibv;
	uint32_t domain;
	atomic_uint users; /* MRs, AHs, QPs and SRQs */
};

static inline struct rdmux_pd *rdmux_pd(struct ibv_pd *pd)
{
	return rdmux_container_of(pd, struct rdmux_pd, ibv);
}

#endif
