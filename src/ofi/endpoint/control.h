/* control.h: how a program sets an endpoint up: bindings, flags, options, aliases and enabling. */
#ifndef RDMUX_OFI_ENDPOINT_CONTROL_H
#define RDMUX_OFI_ENDPOINT_CONTROL_H

#include "ofi/endpoint/endpoint.h"

/* Also for passive endpoints and shared transmit contexts, where little of it applies. */
extern struct fi_ops_ep ofi_endpoint_ops;

int ofi_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags);
int ofi_endpoint_control(struct fid *fid, int command, void *argument);
int ofi_endpoint_enable(struct ofi_endpoint *endpoint);

#endif
