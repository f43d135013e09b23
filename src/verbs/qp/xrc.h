/*
 * xrc.h: how an XRC request finds its SRQ.
 *
 * The request's token names the SRQ above the sender. A target's QPC holds the token and the PD of
 * the SRQ that was last named, so the engine and the direct path treat it as they treat RC, and the
 * target hears only when the SRQ changes.
 *
 * An SRQ may belong to another process than the target. Such a request is relayed: a probe asks the
 * target whether it would pass, and the sender then takes it to the SRQ's proxy, which is a hidden
 * QP whose number is the SRQ's.
 */
#ifndef RDMUX_VERBS_QP_XRC_H
#define RDMUX_VERBS_QP_XRC_H

#include "verbs/qp/qp.h"

/* Below this is as much of the token of a connected QP as fits. */
#define RDMUX_XRC_SRQ_SHIFT 40
/* The data of a request to a proxy has the target's number here. */
#define RDMUX_XRC_TARGET_SHIFT 32

static inline uint64_t rdmux_xrc_sender_of(uint64_t token)
{
	return token % (UINT64_C(1) << RDMUX_XRC_SRQ_SHIFT);
}

static inline uint64_t rdmux_xrc_token(uint64_t sender, uint32_t srq_number)
{
	return rdmux_xrc_sender_of(sender) | (uint64_t)srq_number << RDMUX_XRC_SRQ_SHIFT;
}

/* The sending QP. Hold its lock. */
extern const struct rdmux_channel_ops rdmux_xrc_sender_ops;

/* Is it for an XRC SRQ in another process than the target? Nothing may be under way beside it. */
bool rdmux_xrc_is_relayed(const struct rdmux_qp *qp, const struct rdmux_wqe *wqe);

/* The channel to post it on, or NULL for one that is relayed, which has begun. */
struct rdmux_channel *rdmux_xrc_route(struct rdmux_qp *qp, struct rdmux_wqe *wqe);

#endif
