/* exp_device.c: ibv_exp_query_device. */
#include "verbs/device.h"

#define FILLED                                                                                     \
	(IBV_EXP_DEVICE_ATTR_EXP_CAP_FLAGS | IBV_EXP_DEVICE_DC_RD_REQ | IBV_EXP_DEVICE_DC_RD_RES | \
	 IBV_EXP_DEVICE_ATTR_INLINE_RECV_SZ | IBV_EXP_DEVICE_ATTR_MAX_DCT |                        \
	 IBV_EXP_DEVICE_ATTR_OOO_CAPS)
#define STANDARD_PART offsetof(struct ibv_exp_device_attr, comp_mask)

_Static_assert(STANDARD_PART == offsetof(struct ibv_device_attr, phys_port_cnt) + 1,
	       "the experimental attributes begin with the standard ones");

RDMUX_API int ibv_exp_query_device(struct ibv_context *context, struct ibv_exp_device_attr *attr)
{
	struct ibv_device_attr standard;

	ibv_query_device(context, &standard);
	*attr = (struct ibv_exp_device_attr){
		.comp_mask = attr->comp_mask & FILLED,
		.exp_device_cap_flags = standard.device_cap_flags | IBV_EXP_DEVICE_DC_TRANSPORT |
					IBV_EXP_DEVICE_NOP,
		.max_dc_req_rd_atom = RDMUX_MAX_READS,
		.max_dc_res_rd_atom = RDMUX_MAX_READS,
		.max_dct = RDMUX_MAX_QP,
	};
	memcpy(attr, &standard, STANDARD_PART);
	return 0;
}
