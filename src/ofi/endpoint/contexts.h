/* contexts.h: the calls that open each kind of active endpoint and context. Hold no lock. */
#ifndef RDMUX_OFI_ENDPOINT_CONTEXTS_H
#define RDMUX_OFI_ENDPOINT_CONTEXTS_H

#include "ofi/provider.h"

/* An endpoint's transmit side takes nothing until it is used, so there is nothing to share. */
struct ofi_shared_tx {
	struct fid_stx fid;
	atomic_uint users;
	struct ofi_domain *domain;
};

static inline struct ofi_shared_tx *ofi_shared_tx_of(struct fid *fid)
{
	return rdmux_container_of(fid, struct ofi_shared_tx, fid.fid);
}

int ofi_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid_out,
		      void *context);
int ofi_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid_out,
		      void *context);
int ofi_tx_context_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
			struct fid_ep **fid_out, void *context);
int ofi_rx_context_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
			struct fid_ep **fid_out, void *context);
int ofi_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid_out,
		       void *context);
int ofi_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid_out,
		       void *context);

#endif
