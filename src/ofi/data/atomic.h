/* atomic.h: the calls of fi_atomic(3). */
#ifndef RDMUX_OFI_DATA_ATOMIC_H
#define RDMUX_OFI_DATA_ATOMIC_H

#include <rdma/fi_atomic.h>

extern struct fi_ops_atomic ofi_atomic_ops;

int ofi_atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags);

#endif
