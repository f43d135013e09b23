/*
 * The system's <infiniband/verbs.h>, with the experimental verbs for DC added to it.
 * Compile and link with `pkg-config --cflags --libs rdmux-verbs-exp`.
 */
#ifndef RDMUX_INFINIBAND_VERBS_H
#define RDMUX_INFINIBAND_VERBS_H

#pragma GCC system_header

/* The DC events must be members of enum ibv_event_type, or C++ could not hold them in one. */
#define IBV_EVENT_CQ_ERR                                                                           \
	IBV_EXP_EVENT_DCT_KEY_VIOLATION = 32, IBV_EXP_EVENT_DCT_ACCESS_ERR,                        \
	IBV_EXP_EVENT_DCT_REQ_ERR, IBV_EVENT_CQ_ERR = 0
/* The system's event has no element.dct, so it gives way to one of the same layout. */
#define ibv_async_event rdmux_system_async_event
#define ibv_get_async_event rdmux_system_get_async_event
#define ibv_ack_async_event rdmux_system_ack_async_event

#include_next <infiniband/verbs.h>

#undef IBV_EVENT_CQ_ERR
#undef ibv_async_event
#undef ibv_get_async_event
#undef ibv_ack_async_event

#define IBV_EXP_QP_TYPE_START ((enum ibv_qp_type)32)
#define IBV_EXP_QPT_DC_INI IBV_EXP_QP_TYPE_START

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_exp_dct;

struct ibv_async_event {
	union {
		struct ibv_cq *cq;
		struct ibv_qp *qp;
		struct ibv_srq *srq;
		struct ibv_wq *wq;
		struct ibv_exp_dct *dct;
		int port_num;
	} element;
	enum ibv_event_type event_type;
};

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event);
void ibv_ack_async_event(struct ibv_async_event *event);

#ifdef __cplusplus
}
#endif

#include <infiniband/verbs_exp.h>

#endif
