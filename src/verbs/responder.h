/* responder.h: a QP's receiving side. Hold its poll set's lock, and for the last three the
 * engine's. */
#ifndef RDMUX_VERBS_RESPONDER_H
#define RDMUX_VERBS_RESPONDER_H

#include "verbs/qp.h"

extern const struct rdmux_endpoint_ops rdmux_responder_ops;

/* Three of those, for types of QP that replace the others. */
void rdmux_responder_take_back(struct rdmux_endpoint *endpoint, uintptr_t cookie);
bool rdmux_responder_verify(struct rdmux_endpoint *endpoint, uintptr_t cookie);
void rdmux_responder_refused(struct rdmux_endpoint *endpoint, const struct rdmux_message *message,
			     const struct rdmux_syndrome *refusal);

/* With the QPC shut: completes the QP's receives in error. Those waiting in an SRQ stay. */
void rdmux_responder_flush(struct rdmux_qp *qp);

/* With the QPC shut and the CQ purged: forgets the QP's receives. An SRQ gets its own back. */
void rdmux_responder_reset(struct rdmux_qp *qp);

#endif
