/* mr.h: memory regions. Only those with remote access are known to the engine. */
#ifndef RDMUX_OFI_DOMAIN_MR_H
#define RDMUX_OFI_DOMAIN_MR_H

#include "ofi/base/provider.h"

struct ofi_mr {
	struct fid_mr fid;
	struct rdmux_region region;
	struct ofi_domain *domain;
	struct ofi_counter *writes; /* changes under the engine lock */
};

extern struct fi_ops_mr ofi_mr_ops;

#endif
