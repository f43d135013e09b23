/* calls.h: the many forms of the calls that move data, which come down to a few. */
#ifndef RDMUX_OFI_CALLS_CALLS_H
#define RDMUX_OFI_CALLS_CALLS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "ofi/data/transmit.h"

extern struct fi_ops_msg ofi_message_ops;
extern struct fi_ops_tagged ofi_tagged_ops;
extern struct fi_ops_rma ofi_rma_ops;
extern struct fi_ops_atomic ofi_atomic_ops;

int ofi_atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags);

/* The flags of the inject calls. */
#define OFI_INJECTED (FI_INJECT | OFI_SILENT)

/* A list of one buffer, which lasts to the end of the enclosing block. */
#define OFI_ONE_BUFFER(buffer, length) (&(const struct iovec){ (void *)(buffer), (length) })

static inline uint64_t ofi_tx_flags(struct fid_ep *fid)
{
	return ofi_handle_of(&fid->fid)->tx_flags;
}

/* An initialiser would also clear the engine's part, with a slow string instruction. */
static inline void ofi_work_init(struct ofi_work *work, enum rdmux_operation operation,
				 fi_addr_t address, uint64_t key, struct ofi_report report)
{
	memset(&work->request, 0, offsetof(struct rdmux_request, next));
	work->request.operation = operation;
	work->request.key = key;
	work->report = report;
	work->address = address;
	work->operands = NULL;
}

/* Completes @work with its buffers and what its flags imply, and transmits it. */
static inline ssize_t ofi_call(struct fid_ep *fid, struct ofi_work *work, const struct iovec *iov,
			       size_t count, uint64_t data)
{
	struct rdmux_request *request = &work->request;

	if (count > OFI_IOV_MAX)
		return rdmux_refusal(FI_EINVAL,
				     "a request has %zu buffers, but iov_limit is %u; split it",
				     count, OFI_IOV_MAX);
	request->iov = iov;
	request->iov_count = (uint8_t)count;
	if (request->operation != RDMUX_ATOMIC)
		request->length = rdmux_iov_length(iov, request->iov_count);
	if (work->report.flags & FI_FENCE)
		request->flags |= RDMUX_FENCE;
	if (work->report.flags & FI_REMOTE_CQ_DATA && request->operation != RDMUX_READ) {
		request->data = data;
		request->marks |= OFI_MARK_DATA;
		if (request->operation != RDMUX_SEND)
			request->flags |= RDMUX_NOTIFY;
	}
	return ofi_transmit(ofi_endpoint_of(&fid->fid), work);
}

#endif
