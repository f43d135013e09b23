/* messages.c: the calls of fi_msg(3) and fi_tagged(3). */
#include "ofi/calls/calls.h"

/* @kind is FI_MSG or FI_TAGGED. */
static RDMUX_APART ssize_t send_slowly(uint64_t kind, struct fid_ep *fid, const struct iovec *iov,
				       size_t count, fi_addr_t address, uint64_t tag, uint64_t data,
				       void *context, uint64_t flags)
{
	struct ofi_work work;

	ofi_work_init(&work, RDMUX_SEND, address, tag,
		      (struct ofi_report){ context, kind | FI_SEND, flags });
	work.request.marks = kind == FI_TAGGED ? OFI_MARK_TAGGED : 0;
	return ofi_call(fid, &work, iov, count, data);
}

/* Made anew for each of the calls that MPI libraries use for short messages. */
static RDMUX_TEMPLATE ssize_t send_buffer(uint64_t kind, struct fid_ep *fid, const void *buffer,
					  size_t length, fi_addr_t address, uint64_t tag,
					  uint64_t data, void *context, uint64_t flags)
{
	if (rdmux_likely(ofi_transmit_short(
		    ofi_endpoint_of(&fid->fid), *OFI_ONE_BUFFER(buffer, length), address, tag, data,
		    &(struct ofi_report){ context, kind | FI_SEND, flags })))
		return 0;
	return send_slowly(kind, fid, OFI_ONE_BUFFER(buffer, length), 1, address, tag, data,
			   context, flags);
}

static RDMUX_FLAT RDMUX_APART ssize_t send_vector(uint64_t kind, struct fid_ep *fid,
						  const struct iovec *iov, size_t count,
						  fi_addr_t address, uint64_t tag, uint64_t data,
						  void *context, uint64_t flags)
{
	if (count == 1)
		return send_buffer(kind, fid, iov->iov_base, iov->iov_len, address, tag, data,
				   context, flags);
	return send_slowly(kind, fid, iov, count, address, tag, data, context, flags);
}

static ssize_t receive_vector(struct fid_ep *fid, const struct iovec *iov, size_t count,
			      fi_addr_t address, uint64_t tag, uint64_t ignore, void *context,
			      uint64_t flags)
{
	struct fi_msg_tagged message = { .msg_iov = iov,
					 .iov_count = count,
					 .addr = address,
					 .tag = tag,
					 .ignore = ignore,
					 .context = context };

	return ofi_receive_post(ofi_endpoint_of(&fid->fid), &message, flags);
}

static uint64_t rx_flags(struct fid_ep *fid, uint64_t kind)
{
	uint64_t flags = ofi_handle_of(&fid->fid)->rx_flags;

	/* A default of FI_MULTI_RECV is meant for untagged receives. */
	return kind | (kind == FI_TAGGED ? flags & ~FI_MULTI_RECV : flags);
}

static RDMUX_FLAT ssize_t message_recv(struct fid_ep *fid, void *buffer, size_t length,
				       void *descriptor, fi_addr_t address, void *context)
{
	return receive_vector(fid, OFI_ONE_BUFFER(buffer, length), 1, address, 0, 0, context,
			      rx_flags(fid, FI_MSG));
}

static ssize_t message_recvv(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			     size_t count, fi_addr_t address, void *context)
{
	return receive_vector(fid, iov, count, address, 0, 0, context, rx_flags(fid, FI_MSG));
}

static ssize_t message_recvmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	return receive_vector(fid, message->msg_iov, message->iov_count, message->addr, 0, 0,
			      message->context, (flags & ~FI_TAGGED) | FI_MSG);
}

static RDMUX_FLAT ssize_t message_send(struct fid_ep *fid, const void *buffer, size_t length,
				       void *descriptor, fi_addr_t address, void *context)
{
	return send_buffer(FI_MSG, fid, buffer, length, address, 0, 0, context, ofi_tx_flags(fid));
}

static ssize_t message_sendv(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			     size_t count, fi_addr_t address, void *context)
{
	return send_vector(FI_MSG, fid, iov, count, address, 0, 0, context, ofi_tx_flags(fid));
}

static ssize_t message_sendmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	return send_vector(FI_MSG, fid, message->msg_iov, message->iov_count, message->addr, 0,
			   message->data, message->context, flags);
}

static RDMUX_FLAT ssize_t message_inject(struct fid_ep *fid, const void *buffer, size_t length,
					 fi_addr_t address)
{
	return send_buffer(FI_MSG, fid, buffer, length, address, 0, 0, NULL, OFI_INJECTED);
}

static ssize_t message_senddata(struct fid_ep *fid, const void *buffer, size_t length,
				void *descriptor, uint64_t data, fi_addr_t address, void *context)
{
	return send_buffer(FI_MSG, fid, buffer, length, address, 0, data, context,
			   ofi_tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static RDMUX_FLAT ssize_t message_injectdata(struct fid_ep *fid, const void *buffer, size_t length,
					     uint64_t data, fi_addr_t address)
{
	return send_buffer(FI_MSG, fid, buffer, length, address, 0, data, NULL,
			   OFI_INJECTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg ofi_message_ops = {
	.size = sizeof(ofi_message_ops),
	.recv = message_recv,
	.recvv = message_recvv,
	.recvmsg = message_recvmsg,
	.send = message_send,
	.sendv = message_sendv,
	.sendmsg = message_sendmsg,
	.inject = message_inject,
	.senddata = message_senddata,
	.injectdata = message_injectdata,
};

static RDMUX_FLAT ssize_t tagged_recv(struct fid_ep *fid, void *buffer, size_t length,
				      void *descriptor, fi_addr_t address, uint64_t tag,
				      uint64_t ignore, void *context)
{
	return receive_vector(fid, OFI_ONE_BUFFER(buffer, length), 1, address, tag, ignore, context,
			      rx_flags(fid, FI_TAGGED));
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			    size_t count, fi_addr_t address, uint64_t tag, uint64_t ignore,
			    void *context)
{
	return receive_vector(fid, iov, count, address, tag, ignore, context,
			      rx_flags(fid, FI_TAGGED));
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *message,
			      uint64_t flags)
{
	return ofi_receive_post(ofi_endpoint_of(&fid->fid), message, (flags & ~FI_MSG) | FI_TAGGED);
}

static RDMUX_FLAT ssize_t tagged_send(struct fid_ep *fid, const void *buffer, size_t length,
				      void *descriptor, fi_addr_t address, uint64_t tag,
				      void *context)
{
	return send_buffer(FI_TAGGED, fid, buffer, length, address, tag, 0, context,
			   ofi_tx_flags(fid));
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			    size_t count, fi_addr_t address, uint64_t tag, void *context)
{
	return send_vector(FI_TAGGED, fid, iov, count, address, tag, 0, context, ofi_tx_flags(fid));
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *message,
			      uint64_t flags)
{
	return send_vector(FI_TAGGED, fid, message->msg_iov, message->iov_count, message->addr,
			   message->tag, message->data, message->context, flags);
}

static RDMUX_FLAT ssize_t tagged_inject(struct fid_ep *fid, const void *buffer, size_t length,
					fi_addr_t address, uint64_t tag)
{
	return send_buffer(FI_TAGGED, fid, buffer, length, address, tag, 0, NULL, OFI_INJECTED);
}

static RDMUX_FLAT ssize_t tagged_senddata(struct fid_ep *fid, const void *buffer, size_t length,
					  void *descriptor, uint64_t data, fi_addr_t address,
					  uint64_t tag, void *context)
{
	return send_buffer(FI_TAGGED, fid, buffer, length, address, tag, data, context,
			   ofi_tx_flags(fid) | FI_REMOTE_CQ_DATA);
}

static RDMUX_FLAT ssize_t tagged_injectdata(struct fid_ep *fid, const void *buffer, size_t length,
					    uint64_t data, fi_addr_t address, uint64_t tag)
{
	return send_buffer(FI_TAGGED, fid, buffer, length, address, tag, data, NULL,
			   OFI_INJECTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged ofi_tagged_ops = {
	.size = sizeof(ofi_tagged_ops),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
