#include "stress/rc.h"

#include <string.h>

struct ibv_context *rc_open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;

	if (!list)
		return NULL;
	if (list[0] && !strcmp(ibv_get_device_name(list[0]), "rdmux0"))
		context = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	return context;
}

uint16_t rc_lid(struct ibv_context *context)
{
	struct ibv_port_attr port;

	return ibv_query_port(context, 1, &port) ? 0 : port.lid;
}

struct ibv_qp_attr rc_attributes(uint32_t psn, struct rc_address peer)
{
	return (struct ibv_qp_attr){
		.port_num = 1,
		.qp_access_flags = RC_ACCESS,
		.ah_attr = { .port_num = 1, .dlid = peer.lid },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer.qp_number,
		.rq_psn = peer.psn,
		.sq_psn = psn,
		.max_dest_rd_atomic = 128,
		.max_rd_atomic = 128,
		.min_rnr_timer = 12,
		.rnr_retry = 7,
		.timeout = 8,
		.retry_cnt = 3,
	};
}

int rc_connect(struct ibv_qp *qp, uint32_t psn, struct rc_address peer)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
	};
	struct ibv_qp_attr attr = rc_attributes(psn, peer);
	int err = 0;

	for (attr.qp_state = IBV_QPS_INIT; !err && attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		err = ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
	return err;
}
