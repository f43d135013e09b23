/*
 * transmit.h: sends, reads, writes and atomics, from the program's call to their completion.
 *
 * A short send is injected and completes at once, if it would arrive even though we died. A long
 * one is offered, and becomes a transfer (transfer.h). An operation is held while its peer
 * connects.
 *
 * Threading: hold the endpoint's lock, unless a call says otherwise.
 */
#ifndef RDMUX_OFI_DATA_TRANSMIT_H
#define RDMUX_OFI_DATA_TRANSMIT_H

#include "ofi/data/operation.h"

/* With no lock held. */
ssize_t ofi_transmit(struct ofi_endpoint *endpoint, const struct ofi_work *work);

/* With no lock held. The fast path: true if the send is complete. Otherwise transmit it. */
bool ofi_transmit_short(struct ofi_endpoint *endpoint, const struct fi_msg_tagged *message,
			const struct ofi_report *report);

/* Hold the engine lock alone. For checked work that cannot be refused: a failure is reported. */
void ofi_transmit_triggered(struct ofi_endpoint *endpoint, const struct ofi_work *work);

/* Hold the engine lock too. Starts or fails the operations that were held. */
void ofi_transmit_resume(struct ofi_peer *peer);
void ofi_transmit_fail_held(struct ofi_peer *peer, const struct ofi_failure *failure);

#endif
