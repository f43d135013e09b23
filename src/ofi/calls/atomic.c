/* atomic.c: the calls of fi_atomic(3). */
#include "mem/atomic.h"
#include "ofi/calls/calls.h"

static const uint8_t engine_ops[] = {
	[FI_MIN] = RDMUX_ATOMIC_MINIMUM,
	[FI_MAX] = RDMUX_ATOMIC_MAXIMUM,
	[FI_SUM] = RDMUX_ATOMIC_SUM,
	[FI_PROD] = RDMUX_ATOMIC_PRODUCT,
	[FI_LOR] = RDMUX_ATOMIC_LOGICAL_OR,
	[FI_LAND] = RDMUX_ATOMIC_LOGICAL_AND,
	[FI_BOR] = RDMUX_ATOMIC_OR,
	[FI_BAND] = RDMUX_ATOMIC_AND,
	[FI_LXOR] = RDMUX_ATOMIC_LOGICAL_XOR,
	[FI_BXOR] = RDMUX_ATOMIC_XOR,
	[FI_ATOMIC_READ] = RDMUX_ATOMIC_READ,
	[FI_ATOMIC_WRITE] = RDMUX_ATOMIC_WRITE,
	[FI_CSWAP] = RDMUX_ATOMIC_COMPARE_SWAP,
	[FI_CSWAP_NE] = RDMUX_ATOMIC_SWAP_IF_NOT_EQUAL,
	[FI_CSWAP_LE] = RDMUX_ATOMIC_SWAP_IF_LESS_OR_EQUAL,
	[FI_CSWAP_LT] = RDMUX_ATOMIC_SWAP_IF_LESS,
	[FI_CSWAP_GE] = RDMUX_ATOMIC_SWAP_IF_GREATER_OR_EQUAL,
	[FI_CSWAP_GT] = RDMUX_ATOMIC_SWAP_IF_GREATER,
	[FI_MSWAP] = RDMUX_ATOMIC_MASKED_SWAP,
};

static const uint8_t engine_types[] = {
	[FI_INT8] = RDMUX_ATOMIC_INT8,
	[FI_UINT8] = RDMUX_ATOMIC_UINT8,
	[FI_INT16] = RDMUX_ATOMIC_INT16,
	[FI_UINT16] = RDMUX_ATOMIC_UINT16,
	[FI_INT32] = RDMUX_ATOMIC_INT32,
	[FI_UINT32] = RDMUX_ATOMIC_UINT32,
	[FI_INT64] = RDMUX_ATOMIC_INT64,
	[FI_UINT64] = RDMUX_ATOMIC_UINT64,
	[FI_FLOAT] = RDMUX_ATOMIC_FLOAT,
	[FI_DOUBLE] = RDMUX_ATOMIC_DOUBLE,
	[FI_FLOAT_COMPLEX] = RDMUX_ATOMIC_FLOAT_COMPLEX,
	[FI_DOUBLE_COMPLEX] = RDMUX_ATOMIC_DOUBLE_COMPLEX,
	[FI_LONG_DOUBLE] = RDMUX_ATOMIC_LONG_DOUBLE,
	[FI_LONG_DOUBLE_COMPLEX] = RDMUX_ATOMIC_LONG_DOUBLE_COMPLEX,
	[FI_INT128] = RDMUX_ATOMIC_INT128,
	[FI_UINT128] = RDMUX_ATOMIC_UINT128,
};

_Static_assert(2 * RDMUX_ATOMIC_MAX <= OFI_INJECT_MAX,
	       "the operands must fit an operation's block");

/* The three families of calls, by the flags with which fi_query_atomic asks about them. */
#define PLAIN 0
#define FETCHING FI_FETCH_ATOMIC
#define COMPARING FI_COMPARE_ATOMIC

static bool find_shape(uint64_t family, enum fi_datatype type, enum fi_op op,
		       struct rdmux_atomic_shape *shape)
{
	if (type >= RDMUX_COUNT(engine_types) || op >= RDMUX_COUNT(engine_ops) ||
	    !rdmux_atomic_shape(engine_ops[op], engine_types[type], shape))
		return false;
	if (family == COMPARING)
		return shape->operands == 2;
	return shape->operands == 1 || (family == FETCHING && !shape->operands);
}

int ofi_atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags)
{
	struct rdmux_atomic_shape shape;

	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags != PLAIN && flags != FETCHING && flags != COMPARING)
		return -FI_EBADFLAGS;
	if (!find_shape(flags, type, op, &shape))
		return -FI_EOPNOTSUPP;
	*attr = (struct fi_atomic_attr){ .count = RDMUX_ATOMIC_MAX / shape.size,
					 .size = shape.size };
	return 0;
}

/* Lists of elements, as the calls give them. */
struct elements {
	const struct fi_ioc *ioc;
	size_t count;
};

#define ONE_ARRAY(buffer, count)                                                                   \
	((struct elements){ &(const struct fi_ioc){ (void *)(buffer), (count) }, 1 })
#define NO_ARRAY ((struct elements){ 0 })

/* Writes the list as buffers. Returns their bytes, or more than RDMUX_ATOMIC_MAX. */
static size_t list_buffers(struct elements elements, size_t size, struct iovec *iov)
{
	size_t length = 0;

	for (size_t i = 0; i < elements.count; i++) {
		iov[i].iov_base = elements.ioc[i].addr;
		iov[i].iov_len = RDMUX_MIN(elements.ioc[i].count, RDMUX_ATOMIC_MAX + 1) * size;
		length += iov[i].iov_len;
	}
	return length;
}

static bool add_operand(struct ofi_operands *operands, struct elements elements, size_t size,
			size_t length)
{
	struct iovec *iov = &operands->iov[operands->count];

	operands->count += elements.count;
	operands->length += length;
	return list_buffers(elements, size, iov) == length;
}

static ssize_t perform(uint64_t family, struct fid_ep *fid, const struct fi_msg_atomic *message,
		       struct elements compared, struct elements results, uint64_t flags)
{
	struct elements values = { message->msg_iov, message->iov_count };
	struct rdmux_atomic_shape shape;
	struct ofi_operands operands;
	struct iovec iov[OFI_IOV_MAX];
	uint8_t bytes[2 * RDMUX_ATOMIC_MAX];

	if (!find_shape(family, message->datatype, message->op, &shape))
		return rdmux_refusal(FI_EOPNOTSUPP,
				     "an atomic call has no operation %d on datatype %d; ask "
				     "fi_atomicvalid first",
				     message->op, message->datatype);
	if (message->rma_iov_count != 1 || values.count > OFI_IOV_MAX ||
	    compared.count > OFI_IOV_MAX || results.count > OFI_IOV_MAX)
		return rdmux_refusal(
			FI_EINVAL,
			"an atomic call may have one remote range and at most %u local buffers",
			OFI_IOV_MAX);

	size_t length = list_buffers(family == PLAIN ? values : results, shape.size, iov);

	if (length > RDMUX_ATOMIC_MAX)
		return rdmux_refusal(FI_EMSGSIZE,
				     "an atomic call has %zu bytes, but the most is %u; "
				     "fi_atomicvalid gives the count",
				     length, (unsigned)RDMUX_ATOMIC_MAX);
	operands.count = 0;
	operands.length = 0;
	if (!length ||
	    (shape.operands >= 1 && !add_operand(&operands, values, shape.size, length)) ||
	    (shape.operands == 2 && !add_operand(&operands, compared, shape.size, length)))
		return rdmux_refusal(
			FI_EINVAL,
			"an atomic call has no elements, or its buffers differ in their counts");
	ofi_operands_gather(&operands, bytes);

	uint64_t kind = FI_ATOMIC | (family == PLAIN ? FI_WRITE : FI_READ);
	struct ofi_work work;

	ofi_work_init(&work, RDMUX_ATOMIC, message->addr, message->rma_iov->key,
		      (struct ofi_report){ message->context, kind, flags });
	work.request.marks =
		(family == PLAIN ? 0 : OFI_MARK_FETCH) | (shape.operands ? 0 : OFI_MARK_READ_ONLY);
	work.request.atomic_op = engine_ops[message->op];
	work.request.atomic_type = engine_types[message->datatype];
	work.request.length = length;
	work.request.address = message->rma_iov->addr;
	work.request.operands = bytes;
	work.operands = &operands;
	return ofi_call(fid, &work, iov, results.count, message->data);
}

static ssize_t perform_at(uint64_t family, struct fid_ep *fid, struct elements values,
			  struct elements compared, struct elements results, fi_addr_t peer,
			  uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op,
			  void *context, uint64_t flags)
{
	struct fi_msg_atomic message = {
		.msg_iov = values.ioc,
		.iov_count = values.count,
		.addr = peer,
		.rma_iov = &(struct fi_rma_ioc){ .addr = address, .key = key },
		.rma_iov_count = 1,
		.datatype = type,
		.op = op,
		.context = context,
	};

	return perform(family, fid, &message, compared, results, flags);
}

static int largest_count(uint64_t family, enum fi_datatype type, enum fi_op op, size_t *count)
{
	struct fi_atomic_attr attr;
	int err = ofi_atomic_query(NULL, type, op, &attr, family);

	if (!err)
		*count = attr.count;
	return err;
}

static ssize_t call_write(struct fid_ep *fid, const void *buffer, size_t count, void *descriptor,
			  fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type,
			  enum fi_op op, void *context)
{
	return perform_at(PLAIN, fid, ONE_ARRAY(buffer, count), NO_ARRAY, NO_ARRAY, peer, address,
			  key, type, op, context, ofi_tx_flags(fid));
}

static ssize_t call_writev(struct fid_ep *fid, const struct fi_ioc *ioc, void **descriptors,
			   size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			   enum fi_datatype type, enum fi_op op, void *context)
{
	return perform_at(PLAIN, fid, (struct elements){ ioc, count }, NO_ARRAY, NO_ARRAY, peer,
			  address, key, type, op, context, ofi_tx_flags(fid));
}

static ssize_t call_writemsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
			     uint64_t flags)
{
	return perform(PLAIN, fid, message, NO_ARRAY, NO_ARRAY, flags);
}

static int call_writevalid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return largest_count(PLAIN, type, op, count);
}

static ssize_t call_readwrite(struct fid_ep *fid, const void *buffer, size_t count,
			      void *descriptor, void *result, void *result_descriptor,
			      fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type,
			      enum fi_op op, void *context)
{
	return perform_at(FETCHING, fid, ONE_ARRAY(buffer, count), NO_ARRAY,
			  ONE_ARRAY(result, count), peer, address, key, type, op, context,
			  ofi_tx_flags(fid));
}

static ssize_t call_readwritev(struct fid_ep *fid, const struct fi_ioc *ioc, void **descriptors,
			       size_t count, struct fi_ioc *results, void **result_descriptors,
			       size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
			       enum fi_datatype type, enum fi_op op, void *context)
{
	return perform_at(FETCHING, fid, (struct elements){ ioc, count }, NO_ARRAY,
			  (struct elements){ results, result_count }, peer, address, key, type, op,
			  context, ofi_tx_flags(fid));
}

static ssize_t call_readwritemsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
				 struct fi_ioc *results, void **result_descriptors,
				 size_t result_count, uint64_t flags)
{
	return perform(FETCHING, fid, message, NO_ARRAY, (struct elements){ results, result_count },
		       flags);
}

static int call_readwritevalid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op,
			       size_t *count)
{
	return largest_count(FETCHING, type, op, count);
}

static ssize_t call_compwrite(struct fid_ep *fid, const void *buffer, size_t count,
			      void *descriptor, const void *compared, void *compared_descriptor,
			      void *result, void *result_descriptor, fi_addr_t peer,
			      uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op,
			      void *context)
{
	return perform_at(COMPARING, fid, ONE_ARRAY(buffer, count), ONE_ARRAY(compared, count),
			  ONE_ARRAY(result, count), peer, address, key, type, op, context,
			  ofi_tx_flags(fid));
}

static ssize_t call_compwritev(struct fid_ep *fid, const struct fi_ioc *ioc, void **descriptors,
			       size_t count, const struct fi_ioc *compared,
			       void **compared_descriptors, size_t compared_count,
			       struct fi_ioc *results, void **result_descriptors,
			       size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
			       enum fi_datatype type, enum fi_op op, void *context)
{
	return perform_at(COMPARING, fid, (struct elements){ ioc, count },
			  (struct elements){ compared, compared_count },
			  (struct elements){ results, result_count }, peer, address, key, type, op,
			  context, ofi_tx_flags(fid));
}

static ssize_t call_compwritemsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
				 const struct fi_ioc *compared, void **compared_descriptors,
				 size_t compared_count, struct fi_ioc *results,
				 void **result_descriptors, size_t result_count, uint64_t flags)
{
	return perform(COMPARING, fid, message, (struct elements){ compared, compared_count },
		       (struct elements){ results, result_count }, flags);
}

static int call_compwritevalid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op,
			       size_t *count)
{
	return largest_count(COMPARING, type, op, count);
}

static ssize_t call_inject(struct fid_ep *fid, const void *buffer, size_t count, fi_addr_t peer,
			   uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op)
{
	return perform_at(PLAIN, fid, ONE_ARRAY(buffer, count), NO_ARRAY, NO_ARRAY, peer, address,
			  key, type, op, NULL, OFI_INJECTED);
}

struct fi_ops_atomic ofi_atomic_ops = {
	.size = sizeof(ofi_atomic_ops),
	.write = call_write,
	.writev = call_writev,
	.writemsg = call_writemsg,
	.writevalid = call_writevalid,
	.readwrite = call_readwrite,
	.readwritev = call_readwritev,
	.readwritemsg = call_readwritemsg,
	.readwritevalid = call_readwritevalid,
	.compwrite = call_compwrite,
	.compwritev = call_compwritev,
	.compwritemsg = call_compwritemsg,
	.compwritevalid = call_compwritevalid,
	.inject = call_inject,
};
