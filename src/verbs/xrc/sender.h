/* sender.h: XRC's sending QPs. Hold the QP's lock. */
#ifndef RDMUX_VERBS_XRC_SENDER_H
#define RDMUX_VERBS_XRC_SENDER_H

#include "verbs/qp.h"

extern const struct rdmux_channel_ops rdmux_xrc_sender_ops;

/* Is it for an XRC SRQ in another process than the target? Nothing may be under way beside it. */
bool rdmux_xrc_is_relayed(const struct rdmux_qp *qp, const struct rdmux_work *work);

/* In place of rdmux_work_start. */
void rdmux_xrc_start(struct rdmux_qp *qp, const struct rdmux_work *work);

#endif
