/*
 * check.h: --check and --leaks for libfabric.
 *
 * A request's buffers are on in-flight buffer until its context is read from the CQ. One that the
 * program can learn of in another way, such as a counter, is not followed.
 *
 * Threading: call with no lock held. The engine lock covers the in-flight buffers.
 */
#ifndef RDMUX_OFI_CHECK_H
#define RDMUX_OFI_CHECK_H

#include "debug/check/inflight.h"
#include "ofi/data/transmit.h"

/* Before @work is transmitted. True if that began an in-flight buffer. */
bool ofi_check_lend(struct ofi_endpoint *endpoint, const struct ofi_work *work);
/* The work was refused after all. */
void ofi_check_take_back(struct ofi_endpoint *endpoint, const struct ofi_work *work);

/* Gives a new CQ the checking forms of its operations, if checking is on. */
void ofi_check_cq(struct ofi_cq *cq);

/* An endpoint that sends to @cq, which may be NULL, has closed: completions may never come. */
void ofi_check_forget(struct ofi_cq *cq);

#endif
