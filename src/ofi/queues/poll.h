/* poll.h: poll sets, which tell which of their queues and counters have news. */
#ifndef RDMUX_OFI_QUEUES_POLL_H
#define RDMUX_OFI_QUEUES_POLL_H

#include "ofi/provider.h"

int ofi_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		      struct fid_poll **set_out);

#endif
