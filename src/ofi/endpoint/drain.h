/*
 * drain.h: an inject's buffer is free before it has left, so closing an endpoint, shutting it down
 * and exiting all wait, for a bounded time, until its peers have taken what is queued.
 */
#ifndef RDMUX_OFI_ENDPOINT_DRAIN_H
#define RDMUX_OFI_ENDPOINT_DRAIN_H

#include "ofi/endpoint/endpoint.h"

/* Hold no lock. */
void ofi_endpoint_drain(struct ofi_endpoint *endpoint);

/* Hold the engine lock. */
void ofi_drain_at_exit(struct ofi_endpoint *endpoint, bool wanted);

#endif
