#include "verbs/dc/types.h"

#include "verbs/dc/target.h"

#define DC                                                                                         \
	.service = RDMUX_SERVICE_DC, .reliable = true, .addressed = true,                          \
	.max_message = RDMUX_MAX_MESSAGE

#define INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define RTS (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define INITIATOR                                                                                  \
	DC, .name = "DCI", .sends_only = true, .opcodes = (2u << IBV_WR_ATOMIC_FETCH_AND_ADD) - 1, \
	    .moves[IBV_QPS_RESET][IBV_QPS_INIT] = { true, INIT, 0 },                               \
	    .moves[IBV_QPS_INIT][IBV_QPS_INIT] = { true, 0, INIT },                                \
	    .moves[IBV_QPS_RTS][IBV_QPS_RTS] = { true, 0, IBV_QP_MIN_RNR_TIMER }

const struct rdmux_qp_type rdmux_dc_exp_initiator = {
	INITIATOR,
	.moves[IBV_QPS_INIT][IBV_QPS_RTR] = { true, IBV_QP_PATH_MTU | IBV_QP_AV,
					      IBV_QP_PKEY_INDEX },
	.moves[IBV_QPS_RTR][IBV_QPS_RTS] = { true, RTS, IBV_QP_SQ_PSN | IBV_QP_MIN_RNR_TIMER },
};

const struct rdmux_qp_type rdmux_dc_mlx5_initiator = {
	INITIATOR,
	.moves[IBV_QPS_INIT][IBV_QPS_RTR] = { true, IBV_QP_PATH_MTU,
					      IBV_QP_AV | IBV_QP_PKEY_INDEX },
	.moves[IBV_QPS_RTR][IBV_QPS_RTS] = { true, RTS | IBV_QP_SQ_PSN, IBV_QP_MIN_RNR_TIMER },
};

const struct rdmux_qp_type rdmux_dc_target = {
	DC,
	.name = "DCT",
	.refused = rdmux_dc_target_refused,
	.moves[IBV_QPS_RESET][IBV_QPS_INIT] = { true, INIT | IBV_QP_ACCESS_FLAGS, 0 },
	.moves[IBV_QPS_INIT][IBV_QPS_RTR] = { true,
					      IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_MIN_RNR_TIMER,
					      0 },
};
