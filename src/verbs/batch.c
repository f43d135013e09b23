/* batch.c: ibv_wr_start and the calls that go with it. */
#include "verbs/batch.h"

#include <stdlib.h>

#include "util/iov.h"
#include "verbs/check/check.h"
#include "verbs/qp.h"
#include "verbs/result.h"
#include "verbs/window.h"

#define CALL "ibv_wr_complete"

static struct rdmux_qp *owner(struct ibv_qp_ex *ex)
{
	return rdmux_qp(&ex->qp_base);
}

static void start(struct ibv_qp_ex *ex)
{
	struct rdmux_batch *batch = &owner(ex)->batch;

	rdmux_lock(&batch->lock);
	batch->err = 0;
	batch->count = 0;
	batch->current = NULL;
}

static void discard(struct ibv_qp_ex *ex)
{
	rdmux_unlock(&owner(ex)->batch.lock);
}

static RDMUX_FLAT int complete(struct ibv_qp_ex *ex)
{
	struct rdmux_qp *qp = owner(ex);
	int err = qp->batch.err;

	if (rdmux_likely(!err)) {
		rdmux_lock(&qp->lock);
		err = rdmux_work_post(qp, qp->batch.work, qp->batch.count, CALL);
		rdmux_unlock(&qp->lock);
	}
	discard(ex);
	return rdmux_as_errno(err);
}

/* There is one request more than the queue can take, which all that overflow it share. */
static size_t current_index(const struct rdmux_qp *qp)
{
	return RDMUX_MIN(qp->batch.count - 1, qp->sends.depth);
}

static struct rdmux_work *begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct rdmux_qp *qp = owner(ex);

	qp->batch.count++;

	struct rdmux_work *work = &qp->batch.work[current_index(qp)];

	work->wr_id = ex->wr_id;
	work->opcode = opcode;
	/* Only the call that gives the data says whether it is inline. */
	work->flags = ex->wr_flags & ~IBV_SEND_INLINE;
	work->sge_count = 0;
	work->route = NULL;
	work->remote_qp = 0;
	qp->batch.current = work;
	return work;
}

static struct rdmux_work *begin_remote(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
				       uint32_t rkey, uint64_t address)
{
	struct rdmux_work *work = begin(ex, opcode);

	work->rkey = rkey;
	work->remote_address = address;
	return work;
}

static void add_send(struct ibv_qp_ex *ex)
{
	rdmux_channel_expect_send(&owner(ex)->channel);
	begin(ex, IBV_WR_SEND);
}

static void add_send_immediate(struct ibv_qp_ex *ex, __be32 immediate)
{
	begin(ex, IBV_WR_SEND_WITH_IMM)->immediate = immediate;
}

static void add_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	rdmux_channel_expect_write(&owner(ex)->channel, address);
	begin_remote(ex, IBV_WR_RDMA_WRITE, rkey, address);
}

static void add_write_immediate(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
				__be32 immediate)
{
	begin_remote(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->immediate = immediate;
}

static void add_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	begin_remote(ex, IBV_WR_RDMA_READ, rkey, address);
}

static void add_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	begin_remote(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address)->operands[0] = add;
}

static void add_compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			     uint64_t compare, uint64_t swap)
{
	struct rdmux_work *work = begin_remote(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address);

	work->operands[0] = swap;
	work->operands[1] = compare;
}

static void add_send_invalidate(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_SEND_WITH_INV)->immediate = rkey;
}

static void add_invalidate(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_LOCAL_INV)->immediate = rkey;
}

static void add_bind(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		     const struct ibv_mw_bind_info *info)
{
	rdmux_window_describe_bind(begin(ex, IBV_WR_BIND_MW), IBV_MW_TYPE_2, mw, rkey, info);
}

static RDMUX_COLD void refuse_setter(struct rdmux_qp *qp)
{
	if (!qp->batch.err)
		qp->batch.err = rdmux_refusal(EINVAL,
					      CALL ": ibv_wr_set_* was called on QP %#x before any "
						   "operation, such as ibv_wr_send",
					      qp->ibv.qp_num);
}

/* The request that a setter is for. With none, the batch fails. */
static struct rdmux_work *current(struct rdmux_qp *qp)
{
	if (rdmux_likely(qp->batch.current))
		return qp->batch.current;
	refuse_setter(qp);
	return NULL;
}

void rdmux_batch_address(struct rdmux_qp *qp, struct ibv_ah *ah, uint32_t qp_number, uint64_t token)
{
	struct rdmux_work *work = current(qp);

	if (work)
		rdmux_work_address(work, ah, qp_number, token);
}

static void set_ud_address(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qp_number,
			   uint32_t qkey)
{
	rdmux_batch_address(owner(ex), ah, qp_number, qkey);
}

static void set_srq_number(struct ibv_qp_ex *ex, uint32_t number)
{
	struct rdmux_work *work = current(owner(ex));

	if (work)
		work->remote_qp = number;
}

/* Says that @work has @count scatter entries, and returns the room for them. */
static struct ibv_sge *place_sges(struct rdmux_qp *qp, struct rdmux_work *work, size_t count)
{
	struct ibv_sge *sges = &qp->batch.sges[current_index(qp) * qp->sends.max_sge];

	work->sges = sges;
	work->sge_count = RDMUX_MIN(count, INT32_MAX);
	return sges;
}

static void set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	struct rdmux_work *work = current(owner(ex));

	if (work)
		*place_sges(owner(ex), work, 1) = (struct ibv_sge){ address, length, lkey };
}

/* What exceeds a limit is counted but not copied: rdmux_work_post refuses it unread. */
static void set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct rdmux_qp *qp = owner(ex);
	struct rdmux_work *work = current(qp);

	if (!work)
		return;

	struct ibv_sge *sges = place_sges(qp, work, count);

	for (size_t i = 0; i < RDMUX_MIN(count, qp->sends.max_sge); i++)
		sges[i] = list[i];
}

static void set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *list)
{
	struct rdmux_qp *qp = owner(ex);
	struct rdmux_work *work = current(qp);
	uint64_t length = 0;

	if (!work)
		return;

	uint8_t *bytes = &qp->batch.bytes[current_index(qp) * qp->sends.max_inline];

	for (size_t i = 0; i < count; i++) {
		uint64_t end = length + RDMUX_MIN(list[i].length, UINT32_MAX);

		if (end <= qp->sends.max_inline && end > length)
			rdmux_copy(bytes + length, list[i].addr, list[i].length);
		length = end;
	}
	work->flags |= IBV_SEND_INLINE;
	*place_sges(qp, work, 1) =
		(struct ibv_sge){ (uintptr_t)bytes, RDMUX_MIN(length, UINT32_MAX), 0 };
}

static RDMUX_FLAT void set_inline(struct ibv_qp_ex *ex, void *address, size_t length)
{
	set_inline_list(ex, 1, &(struct ibv_data_buf){ .addr = address, .length = length });
}

static void install_operations(struct ibv_qp_ex *ex)
{
	ex->wr_start = start;
	ex->wr_complete = complete;
	ex->wr_abort = discard;
	ex->wr_send = add_send;
	ex->wr_send_imm = add_send_immediate;
	ex->wr_rdma_write = add_write;
	ex->wr_rdma_write_imm = add_write_immediate;
	ex->wr_rdma_read = add_read;
	ex->wr_atomic_fetch_add = add_fetch_add;
	ex->wr_atomic_cmp_swp = add_compare_swap;
	ex->wr_send_inv = add_send_invalidate;
	ex->wr_local_inv = add_invalidate;
	ex->wr_bind_mw = add_bind;
	ex->wr_set_xrc_srqn = set_srq_number;
	ex->wr_set_ud_addr = set_ud_address;
	ex->wr_set_sge = set_sge;
	ex->wr_set_sge_list = set_sge_list;
	ex->wr_set_inline_data = set_inline;
	ex->wr_set_inline_data_list = set_inline_list;
}

int rdmux_batch_init(struct rdmux_qp *qp)
{
	struct rdmux_batch *batch = &qp->batch;
	size_t requests = qp->sends.depth + 1;
	size_t sges = requests * qp->sends.max_sge;

	batch->work = malloc(requests * (sizeof(*batch->work) + qp->sends.max_inline) +
			     sges * sizeof(*batch->sges));
	if (!batch->work)
		return -ENOMEM;
	batch->sges = (struct ibv_sge *)(batch->work + requests);
	batch->bytes = (uint8_t *)(batch->sges + sges);
	install_operations(&qp->ex);
	rdmux_check_batch(&qp->ex);
	return 0;
}

void rdmux_batch_destroy(struct rdmux_batch *batch)
{
	free(batch->work);
}

RDMUX_API struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return rdmux_qp(qp)->batch.work ? &rdmux_qp(qp)->ex : NULL;
}
