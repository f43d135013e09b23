/* ah.c: address vectors and handles. */
#include "verbs/base/ah.h"

#include <stdlib.h>

#include "cm/group.h"
#include "debug/check.h"
#include "init/start.h"
#include "runtime/engine.h"
#include "verbs/base/pd.h"
#include "verbs/base/port.h"
#include "verbs/base/result.h"

#define SERVICE_LEVELS 16
#define FLOW_LABEL_BITS 20
#define FLOW_LABEL_MASK ((1u << FLOW_LABEL_BITS) - 1)

int rdmux_route_check(const struct ibv_ah_attr *attr, const char *call)
{
	int err = rdmux_port_check(attr->port_num, call);

	if (!err && attr->is_global && attr->grh.sgid_index >= RDMUX_GIDS)
		return rdmux_refusal(EINVAL, "%s: sgid_index is %u, but the port has GIDs 0 to %u",
				     call, attr->grh.sgid_index, RDMUX_GIDS - 1);
	return err;
}

struct rdmux_route rdmux_route_resolve(const struct ibv_ah_attr *attr)
{
	struct rdmux_route route = { .global = attr->is_global, .sl = attr->sl % SERVICE_LEVELS };

	if (!route.global) {
		route.exists = rdmux_host_from_lid(attr->dlid, &route.host);
		return route;
	}
	route.host = rdmux_gid_host(&attr->grh.dgid);
	/* The engine takes the unspecified address for this host, but no port has that GID. */
	route.exists = !IN6_IS_ADDR_UNSPECIFIED(&route.host) && !IN6_IS_ADDR_MULTICAST(&route.host);
	route.hop_limit = attr->grh.hop_limit;
	route.flow = (uint32_t)attr->grh.traffic_class << FLOW_LABEL_BITS |
		     (attr->grh.flow_label & FLOW_LABEL_MASK);
	return route;
}

RDMUX_API struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	int err = rdmux_route_check(attr, "ibv_create_ah");

	if (!err)
		err = rdmux_engine_start();
	/* A handle for a multicast group will need to know its members. */
	if (!err && attr->is_global && attr->grh.dgid.raw[0] == 0xff) {
		rdmux_engine_guard();
		err = rdmux_groups_follow();
	}
	if (err)
		return rdmux_as_null(err);

	struct rdmux_ah *ah = malloc(sizeof(*ah));

	if (!ah)
		return NULL;
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	ah->route = rdmux_route_resolve(attr);
	rdmux_pd(pd)->users++;
	rdmux_object_made(&ah->ibv, "an AH", "ibv_create_ah");
	return &ah->ibv;
}

RDMUX_API int ibv_destroy_ah(struct ibv_ah *ah)
{
	rdmux_pd(ah->pd)->users--;
	rdmux_object_gone(ah);
	free(rdmux_ah(ah));
	return 0;
}

RDMUX_API int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
				  struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	*ah_attr = (struct ibv_ah_attr){
		.dlid = wc->slid,
		.sl = wc->sl,
		.src_path_bits = wc->dlid_path_bits,
		.port_num = port_num,
	};
	if (wc->wc_flags & IBV_WC_GRH) {
		uint32_t flow = be32toh(grh->version_tclass_flow);

		ah_attr->is_global = 1;
		ah_attr->grh = (struct ibv_global_route){
			.dgid = grh->sgid,
			.flow_label = flow & FLOW_LABEL_MASK,
			.hop_limit = grh->hop_limit,
			.traffic_class = (uint8_t)(flow >> FLOW_LABEL_BITS),
		};
	}
	return rdmux_as_minus_one(rdmux_port_check(port_num, "ibv_init_ah_from_wc"));
}

RDMUX_API struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					       struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr))
		return NULL;
	return ibv_create_ah(pd, &attr);
}
