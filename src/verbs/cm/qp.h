/* qp.h: the queue pair of an id. Threading: call these with no lock held, except where noted. */
#ifndef RDMUX_VERBS_CM_QP_H
#define RDMUX_VERBS_CM_QP_H

#include "verbs/cm/id.h"

/* Takes it to RTS, on the terms that the handshake reached. */
int rdmux_cm_qp_connect(struct rdmux_cm_id *id);

/* Takes it, if there is one, to the error state, which flushes its requests. */
void rdmux_cm_qp_fail(struct rdmux_cm_id *id);

/* Hold the engine lock. Is the program yet to poll the outcome of some of its sends? */
bool rdmux_cm_qp_has_sends_to_poll(const struct rdmux_cm_id *id);

#endif
