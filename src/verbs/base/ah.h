/* ah.h: address vectors, and the handles that hold one. Neither changes once it is made. */
#ifndef RDMUX_VERBS_BASE_AH_H
#define RDMUX_VERBS_BASE_AH_H

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdbool.h>

#include "util/compiler.h"

/* Where an address vector leads. */
struct rdmux_route {
	struct in6_addr host;
	bool exists; /* if not, what is sent along it is never answered */
	bool global; /* messages carry a GRH */
	uint8_t sl;
	uint8_t hop_limit;
	uint32_t flow; /* traffic class and flow label, as in a GRH */
};

struct rdmux_ah {
	struct ibv_ah ibv;
	struct rdmux_route route;
};

static inline struct rdmux_ah *rdmux_ah(struct ibv_ah *ah)
{
	return rdmux_container_of(ah, struct rdmux_ah, ibv);
}

/* 0 if an adapter would take the vector; otherwise explains on behalf of @call. */
int rdmux_route_check(const struct ibv_ah_attr *attr, const char *call);

/* The engine must have been started. */
struct rdmux_route rdmux_route_resolve(const struct ibv_ah_attr *attr);

#endif
