/*
 * domain.h: XRC domains.
 *
 * One that belongs to a file is also one of the engine's groups, whose members are the processes
 * that have it open and their SRQs. So it spans the host, and what a process leaves goes with it.
 *
 * Ownership: the program holds handles. Those for one file share a domain, which goes with the
 *            last.
 * Threading: hold the engine lock, except for the context's operations.
 */
#ifndef RDMUX_VERBS_XRC_DOMAIN_H
#define RDMUX_VERBS_XRC_DOMAIN_H

#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "cm/group.h"
#include "util/list.h"

struct rdmux_xrc_domain {
	struct rdmux_list targets;
	struct rdmux_srq *newest_srq; /* of this process, or NULL */
	unsigned handles;
	int file; /* keeps the inode's number from being reused; -1 if there is none */
	/* The rest is for one that has a file. */
	struct in6_addr group;
	struct rdmux_membership membership;
	uint64_t creator; /* the generation, which fork changes */
	struct rdmux_list node;
};

struct rdmux_xrcd {
	struct ibv_xrcd ibv;
	struct rdmux_xrc_domain *domain;
	atomic_uint users; /* SRQs and QPs */
};

static inline struct rdmux_xrcd *rdmux_xrcd(struct ibv_xrcd *xrcd)
{
	return rdmux_container_of(xrcd, struct rdmux_xrcd, ibv);
}

/* Does any process of the host have an SRQ of that number in the domain? */
bool rdmux_xrc_domain_has(const struct rdmux_xrc_domain *domain, uint32_t srq_number);

/* The context's operations. */
struct ibv_xrcd *rdmux_xrcd_open(struct ibv_context *context, struct ibv_xrcd_init_attr *attr);
int rdmux_xrcd_close(struct ibv_xrcd *xrcd);

#endif
