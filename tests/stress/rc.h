/* rc.h: an RC connection in plain verbs, for programs that must see each call's own result. */
#ifndef TESTS_STRESS_RC_H
#define TESTS_STRESS_RC_H

#include <infiniband/verbs.h>

#define RC_ACCESS                                                                                  \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC)

struct rc_address {
	uint16_t lid;
	uint32_t qp_number, psn;
};

/* NULL, with errno set, on failure. */
struct ibv_context *rc_open_device(void);
uint16_t rc_lid(struct ibv_context *context);
/* With these a QP waits for ever for a receive, and milliseconds for a missing peer. */
struct ibv_qp_attr rc_attributes(uint32_t psn, struct rc_address peer);
/* From RESET to RTS. */
int rc_connect(struct ibv_qp *qp, uint32_t psn, struct rc_address peer);

#endif
