/* exp_qp.c: ibv_exp_* for the device and for QPs, in terms of the standard calls. */
#include "verbs/dc/exp.h"
#include "verbs/objects/objects.h"
#include "verbs/qp/qp.h"

#define CREATE "ibv_exp_create_qp"
#define MODIFY "ibv_exp_modify_qp"

#define STANDARD_FIELDS (IBV_EXP_QP_INIT_ATTR_PD | IBV_EXP_QP_INIT_ATTR_XRCD)
#define KNOWN_FIELDS                                                                               \
	(STANDARD_FIELDS | IBV_EXP_QP_INIT_ATTR_CREATE_FLAGS | IBV_EXP_QP_INIT_ATTR_INL_RECV)
#define STANDARD_MASK (2 * IBV_QP_DEST_QPN - 1)

_Static_assert(offsetof(struct ibv_exp_qp_init_attr, xrcd) ==
			       offsetof(struct ibv_qp_init_attr_ex, xrcd) &&
		       offsetof(struct ibv_exp_qp_attr, alt_timeout) ==
			       offsetof(struct ibv_qp_attr, alt_timeout),
	       "the experimental attributes begin with the standard ones");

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

RDMUX_API struct ibv_qp *ibv_exp_create_qp(struct ibv_context *context,
					   struct ibv_exp_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex standard = { 0 };
	int err = rdmux_exp_check_bits(CREATE, "comp_mask", attr->comp_mask, KNOWN_FIELDS);

	if (!err && attr->comp_mask & IBV_EXP_QP_INIT_ATTR_CREATE_FLAGS)
		err = rdmux_exp_check_bits(CREATE, "exp_create_flags", attr->exp_create_flags, 0);
	if (err)
		return rdmux_as_null(err);
	memcpy(&standard, attr, offsetof(struct ibv_exp_qp_init_attr, exp_create_flags));
	standard.comp_mask &= STANDARD_FIELDS;

	struct ibv_qp *qp = rdmux_qp_create_ex(context, &standard);

	attr->cap = standard.cap;
	if (attr->comp_mask & IBV_EXP_QP_INIT_ATTR_INL_RECV)
		attr->max_inl_recv = 0;
	return qp;
}

/* An initiator must be given a key, though the one that counts is in each request. */
static int check_key(const struct rdmux_qp *qp, const struct ibv_exp_qp_attr *attr, uint64_t mask)
{
	bool initiator = qp->type == &rdmux_dc_exp_initiator;

	if (!initiator && mask & IBV_EXP_QP_DC_KEY)
		return rdmux_refusal(EINVAL,
				     MODIFY
				     ": %s QP %#x does not take IBV_EXP_QP_DC_KEY; take that "
				     "out of the mask",
				     qp->type->name, qp->ibv.qp_num);
	if (initiator && !(mask & IBV_EXP_QP_DC_KEY) && rdmux_qp_state(qp) == IBV_QPS_RESET &&
	    mask & IBV_EXP_QP_STATE && attr->qp_state == IBV_QPS_INIT)
		return rdmux_refusal(EINVAL,
				     MODIFY ": moving DCI QP %#x from RESET to INIT needs "
					    "IBV_EXP_QP_DC_KEY; add that to the mask",
				     qp->ibv.qp_num);
	return 0;
}

RDMUX_API int ibv_exp_modify_qp(struct ibv_qp *qp, struct ibv_exp_qp_attr *attr,
				uint64_t exp_attr_mask)
{
	struct ibv_qp_attr standard = { 0 };
	int err = rdmux_exp_check_bits(MODIFY, "comp_mask", attr->comp_mask,
				       IBV_EXP_QP_ATTR_RESERVED - 1);

	if (!err)
		err = rdmux_exp_check_bits(MODIFY, "the mask", exp_attr_mask,
					   STANDARD_MASK | IBV_EXP_QP_DC_KEY);
	if (!err)
		err = check_key(rdmux_qp(qp), attr, exp_attr_mask);
	if (err)
		return rdmux_as_errno(err);
	memcpy(&standard, attr, offsetof(struct ibv_qp_attr, rate_limit));
	return ibv_modify_qp(qp, &standard, (int)(exp_attr_mask & STANDARD_MASK));
}
