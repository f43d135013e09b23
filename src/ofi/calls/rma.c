/* rma.c: the calls of fi_rma(3). */
#include "ofi/calls/calls.h"

/* @direction is FI_READ or FI_WRITE. */
static inline ssize_t access_vector(uint64_t direction, struct fid_ep *fid, const struct iovec *iov,
				    size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
				    uint64_t data, void *context, uint64_t flags)
{
	struct ofi_work work;

	ofi_work_init(&work, direction == FI_READ ? RDMUX_READ : RDMUX_WRITE, peer, key,
		      (struct ofi_report){ context, FI_RMA | direction, flags });
	work.request.address = address;
	return ofi_call(fid, &work, iov, count, data);
}

static ssize_t access_message(uint64_t direction, struct fid_ep *fid,
			      const struct fi_msg_rma *message, uint64_t flags)
{
	struct iovec iov[OFI_IOV_MAX];

	if (message->rma_iov_count != 1 || message->iov_count > OFI_IOV_MAX)
		return rdmux_refusal(FI_EINVAL,
				     "a read or write may have one remote range and at most %u "
				     "local buffers; split it",
				     OFI_IOV_MAX);

	/* Where the two sides differ in length, the shorter counts. */
	unsigned count = rdmux_iov_slice(message->msg_iov, (unsigned)message->iov_count, 0,
					 message->rma_iov->len, iov);

	return access_vector(direction, fid, iov, count, message->addr, message->rma_iov->addr,
			     message->rma_iov->key, message->data, message->context, flags);
}

static ssize_t rma_read(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return access_vector(FI_READ, fid, OFI_ONE_BUFFER(buffer, length), 1, peer, address, key, 0,
			     context, ofi_tx_flags(fid));
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			 size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			 void *context)
{
	return access_vector(FI_READ, fid, iov, count, peer, address, key, 0, context,
			     ofi_tx_flags(fid));
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return access_message(FI_READ, fid, message, flags);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return access_vector(FI_WRITE, fid, OFI_ONE_BUFFER(buffer, length), 1, peer, address, key,
			     0, context, ofi_tx_flags(fid));
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			  size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			  void *context)
{
	return access_vector(FI_WRITE, fid, iov, count, peer, address, key, 0, context,
			     ofi_tx_flags(fid));
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return access_message(FI_WRITE, fid, message, flags);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return access_vector(FI_WRITE, fid, OFI_ONE_BUFFER(buffer, length), 1, peer, address, key,
			     0, NULL, OFI_INJECTED);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buffer, size_t length,
			     void *descriptor, uint64_t data, fi_addr_t peer, uint64_t address,
			     uint64_t key, void *context)
{
	return access_vector(FI_WRITE, fid, OFI_ONE_BUFFER(buffer, length), 1, peer, address, key,
			     data, context, ofi_tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return access_vector(FI_WRITE, fid, OFI_ONE_BUFFER(buffer, length), 1, peer, address, key,
			     data, NULL, OFI_INJECTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma ofi_rma_ops = {
	.size = sizeof(ofi_rma_ops),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
