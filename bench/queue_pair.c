#include "queue_pair.h"

#include "require.h"

struct ibv_pd *open_domain(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *domain;

	REQUIRE(devices && devices[0]);
	REQUIRE(context = ibv_open_device(devices[0]));
	REQUIRE(domain = ibv_alloc_pd(context));
	ibv_free_device_list(devices);
	return domain;
}

struct ibv_qp *create_queue_pair(struct ibv_pd *domain)
{
	struct ibv_cq *completions = ibv_create_cq(domain->context, 256, NULL, NULL, 0);
	struct ibv_qp_init_attr wanted = {
		.send_cq = completions,
		.recv_cq = completions,
		.cap = { .max_send_wr = 128,
			 .max_recv_wr = 128,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp;

	REQUIRE(completions);
	REQUIRE(qp = ibv_create_qp(domain, &wanted));
	return qp;
}

void connect_queue_pair(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_port_attr port;

	REQUIRE(!ibv_query_port(qp->context, 1, &port));

	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = port.active_mtu,
		.dest_qp_num = peer,
		.ah_attr = { .dlid = port.lid, .port_num = 1 },
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	REQUIRE(!ibv_modify_qp(qp, &attributes,
			       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				       IBV_QP_ACCESS_FLAGS));
	attributes.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(qp, &attributes,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER));
	attributes.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(qp, &attributes,
			       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}
