/* sender.h: XRC's sending QPs. Hold the QP's lock. */
#ifndef RDMUX_VERBS_XRC_SENDER_H
#define RDMUX_VERBS_XRC_SENDER_H

#include "verbs/qp.h"

extern const struct rdmux_channel_ops rdmux_xrc_sender_ops;

/* Is it for an XRC SRQ in another process than the target? Nothing may be under way beside it. */
bool rdmux_xrc_is_relayed(const struct rdmux_qp *qp, const struct rdmux_wqe *wqe);

/* The channel to post it on, or NULL for one that is relayed, which has begun. */
struct rdmux_channel *rdmux_xrc_route(struct rdmux_qp *qp, struct rdmux_wqe *wqe);

#endif
