/* iterator.c: polls one completion at a time into the CQ, where the program reads its fields. */

#include "util/clock.h"
#include "verbs/cq/cq.h"

static int next_poll(struct ibv_cq_ex *ex)
{
	struct rdmux_cq *cq = rdmux_cq_ex(ex);
	int found = rdmux_cq_poll(&cq->ibv, 1, &cq->current);

	if (found <= 0)
		return found ? -found : ENOENT;
	ex->wr_id = cq->current.wr_id;
	ex->status = cq->current.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	rdmux_unlock(&rdmux_cq_ex(ex)->iterating);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct rdmux_cq *cq = rdmux_cq_ex(ex);

	if (attr && attr->comp_mask)
		return EINVAL;

	rdmux_lock(&cq->iterating);

	int error = next_poll(ex);

	if (error)
		end_poll(ex);
	return error;
}

/* Defines read_FIELD, for a field of struct ibv_wc. */
#define READER(type, field)                                                                        \
	static type read_##field(struct ibv_cq_ex *ex)                                             \
	{                                                                                          \
		return rdmux_cq_ex(ex)->current.field;                                             \
	}

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned, wc_flags)
READER(uint32_t, slid)
READER(uint8_t, sl)
READER(uint8_t, dlid_path_bits)

static uint64_t read_timestamp(struct ibv_cq_ex *ex)
{
	return rdmux_cq_ex(ex)->current_time;
}

static uint64_t read_wall_clock(struct ibv_cq_ex *ex)
{
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);
	return wall.tv_sec * RDMUX_SECOND + wall.tv_nsec - (rdmux_now() - read_timestamp(ex));
}

void rdmux_cq_iterator_init(struct ibv_cq_ex *cq)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_completion_ts = read_timestamp;
	cq->read_completion_wallclock_ns = read_wall_clock;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
}
