/* work.c: checks send requests, and carries them out at once or queues them. */
#include "verbs/work.h"

#include <inttypes.h>
#include <stdio.h>

#include "mem/atomic.h"
#include "util/iov.h"
#include "verbs/backlog.h"
#include "verbs/keys.h"
#include "verbs/multicast.h"
#include "verbs/qp.h"
#include "verbs/result.h"

/* A Q_Key with this bit stands for the QP's own. */
#define CONTROLLED_QKEY (1u << 31)

static uint32_t slots_in_use(const struct rdmux_send_queue *queue)
{
	/* Relaxed: the ring's entries are under the QP's lock, and were free before this rose. */
	return queue->posted - atomic_load_explicit(&queue->returns.slots, memory_order_relaxed);
}

static void count_posted(struct rdmux_send_queue *queue)
{
	rdmux_status_set(&queue->returns.shown->entered, ++queue->posted);
}

static RDMUX_COLD int refuse_for_room(const struct rdmux_qp *qp, uint32_t count, const char *call)
{
	const struct rdmux_send_queue *queue = &qp->sends;
	uint32_t used = slots_in_use(queue);
	const char *advice = "slots come back when a completion is polled, so poll the CQ";

	if (count > queue->depth)
		advice = "create the QP with a larger max_send_wr";
	else if (used == queue->unreported + rdmux_send_queue_unsignalled(queue))
		advice = "none of those requests was signalled, so no slot can come back; signal "
			 "one now and then, and poll its completion";
	return rdmux_refusal(ENOMEM,
			     "%s: the send queue of QP %#x is full, with %u of %u slots in use and "
			     "%u more wanted: %s",
			     call, qp->ibv.qp_num, used, queue->depth, count, advice);
}

static int check_queue(const struct rdmux_qp *qp, uint32_t count, const char *call)
{
	enum ibv_qp_state state = rdmux_qp_state(qp);

	if (rdmux_unlikely(rdmux_qp_inherited(qp)))
		return rdmux_qp_refuse_inherited(qp, call);
	if (rdmux_unlikely(state < IBV_QPS_RTS) && !qp->type->opcodes)
		return rdmux_refusal(EINVAL, "%s: QP %#x is of type %s, which only receives", call,
				     qp->ibv.qp_num, qp->type->name);
	if (rdmux_unlikely(state < IBV_QPS_RTS))
		return rdmux_refusal(EINVAL, "%s: QP %#x is in %s; move it to RTS first", call,
				     qp->ibv.qp_num, rdmux_qp_state_name(state));
	if (rdmux_unlikely(count > qp->sends.depth - slots_in_use(&qp->sends)))
		return refuse_for_room(qp, count, call);
	return 0;
}

static int check_work(const struct rdmux_qp *qp, const struct rdmux_work *work, const char *call)
{
	const struct rdmux_send_queue *queue = &qp->sends;

	if (work->opcode >= RDMUX_OPCODES || !(qp->type->opcodes & 1u << work->opcode))
		return rdmux_refusal(EINVAL, "%s: QP %#x is of type %s, which has no opcode %u",
				     call, qp->ibv.qp_num, qp->type->name, work->opcode);
	if (work->sge_count > queue->max_sge)
		return rdmux_refusal(
			ENOMEM,
			"%s: a request has %d scatter entries, but the max_send_sge of "
			"QP %#x is %u; create it with more",
			call, (int)work->sge_count, qp->ibv.qp_num, queue->max_sge);
	if (rdmux_work_is_inline(work) &&
	    rdmux_sges_length(work->sges, work->sge_count) > queue->max_inline)
		return rdmux_refusal(
			ENOMEM,
			"%s: a request has %" PRIu64 " bytes of inline data, but the "
			"max_inline_data of QP %#x is %u; create it with more, or leave "
			"out IBV_SEND_INLINE",
			call, rdmux_sges_length(work->sges, work->sge_count), qp->ibv.qp_num,
			queue->max_inline);
	if (qp->type->addressed && !work->route)
		return rdmux_refusal(EINVAL, "%s: a request on %s QP %#x has no address handle",
				     call, qp->type->name, qp->ibv.qp_num);
	return 0;
}

static RDMUX_COLD enum ibv_wc_status fault(const struct rdmux_qp *qp, const struct rdmux_work *work,
					   enum ibv_wc_status status, const char *cause)
{
	rdmux_explain("QP %#x: %s with wr_id %#" PRIx64 " failed with \"%s\": %s", qp->ibv.qp_num,
		      rdmux_opcodes[work->opcode].name, work->wr_id, ibv_wc_status_str(status),
		      cause);
	return status;
}

static RDMUX_COLD enum ibv_wc_status
key_fault(const struct rdmux_qp *qp, const struct rdmux_work *work, const struct ibv_sge *sge)
{
	char text[RDMUX_KEY_TEXT];

	return fault(
		qp, work, IBV_WC_LOC_PROT_ERR,
		rdmux_sge_fault_text(sge, qp->domain, rdmux_opcodes[work->opcode].fetches, text));
}

static RDMUX_COLD enum ibv_wc_status length_fault(const struct rdmux_qp *qp,
						  const struct rdmux_work *work, uint64_t length)
{
	char text[RDMUX_KEY_TEXT];

	if (rdmux_opcodes[work->opcode].operation == RDMUX_ATOMIC)
		snprintf(text, sizeof(text), "its buffer has %" PRIu64 " bytes, but must have 8",
			 length);
	else
		snprintf(text, sizeof(text),
			 "it has %" PRIu64 " bytes, but %s is %u; send it in parts", length,
			 qp->type->max_message < RDMUX_MAX_MESSAGE ? "the MTU" : "max_msg_sz",
			 qp->type->max_message);
	return fault(qp, work, IBV_WC_LOC_LEN_ERR, text);
}

/* Finds the request's buffers, as an adapter does when the request's turn comes. */
static enum ibv_wc_status find_buffers(const struct rdmux_qp *qp, const struct rdmux_work *work,
				       uint64_t length, struct iovec *iov)
{
	const struct rdmux_opcode *opcode = &rdmux_opcodes[work->opcode];

	if (length > qp->type->max_message ||
	    (opcode->operation == RDMUX_ATOMIC && length != sizeof(uint64_t)))
		return length_fault(qp, work, length);
	if (rdmux_work_is_inline(work)) {
		for (unsigned i = 0; i < work->sge_count; i++)
			iov[i] = (struct iovec){ (void *)(uintptr_t)work->sges[i].addr,
						 work->sges[i].length };
		return IBV_WC_SUCCESS;
	}

	const struct ibv_sge *refused =
		rdmux_sges_resolve(work->sges, work->sge_count, qp->domain, opcode->fetches, iov);

	return refused ? key_fault(qp, work, refused) : IBV_WC_SUCCESS;
}

/* An adapter keeps to max_rd_atomic, and might have all that is unpolled in flight up to that. */
static uint8_t reads_in_flight(const struct rdmux_qp *qp)
{
	uint32_t unpolled = qp->sends.reads_posted -
			    atomic_load_explicit(&qp->sends.returns.reads, memory_order_relaxed);

	return RDMUX_MIN(unpolled, RDMUX_MAX(qp->attr.max_rd_atomic, 1u));
}

static void describe_route(const struct rdmux_qp *qp, const struct rdmux_work *work,
			   struct rdmux_request *request)
{
	const struct rdmux_route *route = work->route;
	bool own_qkey =
		qp->type->service == RDMUX_SERVICE_UD && work->remote_token & CONTROLLED_QKEY;

	request->token = own_qkey ? qp->attr.qkey : work->remote_token;
	request->data |= (uint64_t)qp->lid << RDMUX_DATA_LID_SHIFT;
	request->data |= (uint64_t)route->sl << RDMUX_DATA_SL_SHIFT;
	if (route->global && qp->type->grh_room) {
		request->marks |= RDMUX_MARK_GRH;
		request->tag = route->flow | (uint64_t)route->hop_limit
						     << RDMUX_TAG_HOP_LIMIT_SHIFT;
	}
}

static void describe_operation(const struct rdmux_qp *qp, const struct rdmux_work *work,
			       uint64_t length, struct rdmux_request *request)
{
	const struct rdmux_opcode *opcode = &rdmux_opcodes[work->opcode];
	bool remote = opcode->operation != RDMUX_SEND;

	request->operation = opcode->operation;
	request->flags = opcode->flags | (work->flags & IBV_SEND_FENCE ? RDMUX_FENCE : 0);
	request->marks =
		opcode->marks | (work->flags & IBV_SEND_SOLICITED ? RDMUX_MARK_SOLICITED : 0);
	request->reads = opcode->fetches ? reads_in_flight(qp) : 0;
	request->atomic_op = opcode->atomic_op;
	request->atomic_type = RDMUX_ATOMIC_UINT64;
	request->length = length;
	request->token = qp->token;
	request->key = remote ? work->rkey : 0;
	request->address = remote ? work->remote_address : 0;
	request->data = opcode->marks & (RDMUX_MARK_IMMEDIATE | RDMUX_MARK_INVALIDATE)
				? work->immediate
				: 0;
}

/* Fills in all of the request but its buffers and operands. */
static void describe(const struct rdmux_qp *qp, const struct rdmux_work *work, uint64_t length,
		     struct rdmux_request *request)
{
	describe_operation(qp, work, length, request);
	if (qp->type->addressed)
		describe_route(qp, work, request);
}

/* Gives the entry its own copy of whatever the program may reuse once the post returns. */
static void keep_buffers(struct rdmux_send_entry *entry, const struct rdmux_work *work,
			 const struct iovec *iov)
{
	struct rdmux_request *request = &entry->request;

	request->iov = entry->iov;
	request->operands = (const uint8_t *)entry->operands;
	if (request->operation == RDMUX_ATOMIC)
		memcpy(entry->operands, work->operands, sizeof(entry->operands));
	if (rdmux_work_is_inline(work)) {
		request->iov_count = 1;
		entry->lkey_count = 0;
		entry->iov[0] = (struct iovec){ &entry->iov[1], request->length };
		for (size_t i = 0, at = 0; i < work->sge_count; at += iov[i++].iov_len)
			rdmux_copy((uint8_t *)&entry->iov[1] + at, iov[i].iov_base, iov[i].iov_len);
		return;
	}
	request->iov_count = work->sge_count;
	entry->lkey_count = work->sge_count;
	for (unsigned i = 0; i < work->sge_count; i++) {
		entry->iov[i] = iov[i];
		rdmux_send_entry_lkeys(entry)[i] = work->sges[i].lkey;
	}
}

static struct rdmux_send_entry *append(struct rdmux_qp *qp,
				       const struct rdmux_send_outcome *outcome)
{
	struct rdmux_send_entry *entry = rdmux_send_queue_append(&qp->sends);

	entry->outcome = *outcome;
	return entry;
}

static bool try_direct(struct rdmux_qp *qp, struct rdmux_channel *channel,
		       const struct rdmux_work *work, uint64_t length, const struct iovec *iov)
{
	struct rdmux_request request;

	describe(qp, work, length, &request);
	request.iov = iov;
	request.iov_count = work->sge_count;
	request.operands = (const uint8_t *)work->operands;
	return rdmux_channel_try_direct(channel, &request);
}

static struct rdmux_send_outcome outcome_of(const struct rdmux_qp *qp,
					    const struct rdmux_work *work, uint64_t length)
{
	return (struct rdmux_send_outcome){
		.wr_id = work->wr_id,
		.opcode = &rdmux_opcodes[work->opcode],
		.length = (uint32_t)length,
		.signalled = qp->sends.signal_all || (work->flags & IBV_SEND_SIGNALED),
	};
}

void rdmux_work_flush(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	struct rdmux_send_outcome outcome = outcome_of(qp, work, 0);

	outcome.status = IBV_WC_WR_FLUSH_ERR;
	if (qp->sends.halted)
		append(qp, &outcome);
	else
		rdmux_send_retire(qp, &outcome);
}

static void finish(struct rdmux_qp *qp, const struct rdmux_work *work, enum ibv_wc_status status)
{
	const struct rdmux_send_outcome outcome = outcome_of(qp, work, 0);

	rdmux_send_finish(qp, append(qp, &outcome), status);
}

void rdmux_work_succeed(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	finish(qp, work, IBV_WC_SUCCESS);
}

void rdmux_work_fail(struct rdmux_qp *qp, const struct rdmux_work *work, enum ibv_wc_status status,
		     const char *cause)
{
	finish(qp, work, fault(qp, work, status, cause));
}

struct rdmux_send_entry *rdmux_work_prepare(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	uint64_t length = rdmux_sges_length(work->sges, work->sge_count);
	const struct rdmux_send_outcome outcome = outcome_of(qp, work, length);
	struct iovec iov[RDMUX_MAX_SGE];
	enum ibv_wc_status status = find_buffers(qp, work, length, iov);
	struct rdmux_send_entry *entry = append(qp, &outcome);

	if (status != IBV_WC_SUCCESS) {
		rdmux_send_finish(qp, entry, status);
		return NULL;
	}
	describe(qp, work, length, &entry->request);
	keep_buffers(entry, work, iov);
	return entry;
}

static void start(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	struct rdmux_send_queue *queue = &qp->sends;
	uint64_t length = rdmux_sges_length(work->sges, work->sge_count);
	const struct rdmux_send_outcome outcome = outcome_of(qp, work, length);
	struct iovec iov[RDMUX_MAX_SGE];
	struct rdmux_channel *channel = &qp->channel;
	enum ibv_wc_status status = find_buffers(qp, work, length, iov);
	bool multicast = rdmux_is_multicast(qp, work);

	if (qp->type->addressed && status == IBV_WC_SUCCESS && !multicast) {
		channel = rdmux_destination_channel(qp, work->route, work->remote_qp);
		if (!channel)
			status = fault(qp, work, IBV_WC_GENERAL_ERR,
				       "there is no memory for a new destination");
	}
	if (rdmux_unlikely(status != IBV_WC_SUCCESS)) {
		rdmux_send_finish(qp, append(qp, &outcome), status);
		return;
	}
	if (outcome.opcode->one_sided && !queue->queued &&
	    try_direct(qp, channel, work, length, iov)) {
		rdmux_send_retire(qp, &outcome);
		return;
	}

	struct rdmux_send_entry *entry = append(qp, &outcome);

	describe(qp, work, length, &entry->request);
	keep_buffers(entry, work, iov);
	if (rdmux_unlikely(multicast))
		rdmux_multicast_send(qp, entry, &work->route->host);
	else if (qp->type->service == RDMUX_SERVICE_DC)
		rdmux_turns_post(queue, entry, channel);
	else
		rdmux_channel_post(channel, &entry->request);
}

void rdmux_work_start(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	start(qp, work);
}

static RDMUX_COLD void divert(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	if (rdmux_qp_state(qp) > IBV_QPS_SQD || (qp->sends.halted && !qp->sends.diverted))
		rdmux_work_flush(qp, work);
	else
		rdmux_backlog_add(qp, work);
}

static void submit(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	struct rdmux_send_queue *queue = &qp->sends;
	const struct rdmux_opcode *opcode = &rdmux_opcodes[work->opcode];

	count_posted(queue);
	queue->reads_posted += opcode->fetches;
	if (rdmux_unlikely(queue->halted || queue->diverted || rdmux_qp_state(qp) != IBV_QPS_RTS ||
			   opcode->operation == RDMUX_LOCAL))
		divert(qp, work);
	else
		start(qp, work);
}

static RDMUX_APART RDMUX_FLAT int post_any(struct rdmux_qp *qp, const struct rdmux_work *work,
					   uint32_t count, const char *call)
{
	int err = check_queue(qp, count, call);

	for (uint32_t i = 0; i < count && !err; i++)
		err = check_work(qp, &work[i], call);
	for (uint32_t i = 0; i < count && !err; i++)
		submit(qp, &work[i]);
	return err;
}

/* Does a request of one buffer on a connected QP pass every check? If so, finds the buffer. */
static bool is_plain(const struct rdmux_qp *qp, const struct rdmux_work *work,
		     enum ibv_wr_opcode opcode, struct iovec *iov)
{
	const struct rdmux_send_queue *queue = &qp->sends;
	const struct ibv_sge *sge = work->sges;

	if (qp->type->addressed || rdmux_qp_state(qp) != IBV_QPS_RTS || queue->halted ||
	    queue->diverted || rdmux_qp_inherited(qp) || slots_in_use(queue) >= queue->depth ||
	    !(qp->type->opcodes & 1u << opcode))
		return false;
	if (!(work->flags & IBV_SEND_INLINE))
		return sge->length <= RDMUX_MAX_MESSAGE &&
		       rdmux_sge_resolve(sge, qp->domain, false, iov);
	*iov = (struct iovec){ (void *)(uintptr_t)sge->addr, sge->length };
	return sge->length <= queue->max_inline;
}

/* These two are what latency and rate are measured with. False if nothing was done. */
static bool post_plain_write(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	struct iovec iov;

	if (qp->sends.queued || !is_plain(qp, work, IBV_WR_RDMA_WRITE, &iov) ||
	    !rdmux_channel_write_again(&qp->channel, qp->token, work->rkey, work->remote_address,
				       iov))
		return false;

	const struct rdmux_work write = { .wr_id = work->wr_id,
					  .opcode = IBV_WR_RDMA_WRITE,
					  .flags = work->flags };
	const struct rdmux_send_outcome outcome = outcome_of(qp, &write, iov.iov_len);

	count_posted(&qp->sends);
	rdmux_send_retire(qp, &outcome);
	return true;
}

static bool post_plain_send(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	struct iovec iov;

	if (!is_plain(qp, work, IBV_WR_SEND, &iov))
		return false;

	/* With constants, for the compiler to see. */
	const struct rdmux_work send = { .wr_id = work->wr_id,
					 .opcode = IBV_WR_SEND,
					 .flags = work->flags,
					 .sges = work->sges,
					 .sge_count = 1 };
	const struct rdmux_send_outcome outcome = outcome_of(qp, &send, iov.iov_len);
	struct rdmux_send_entry *entry = append(qp, &outcome);

	count_posted(&qp->sends);
	describe_operation(qp, &send, iov.iov_len, &entry->request);
	keep_buffers(entry, &send, &iov);
	rdmux_channel_post(&qp->channel, &entry->request);
	return true;
}

RDMUX_FLAT int rdmux_work_post(struct rdmux_qp *qp, const struct rdmux_work *work, uint32_t count,
			       const char *call)
{
	if (rdmux_likely(count == 1 && work->sge_count == 1) &&
	    (work->opcode == IBV_WR_RDMA_WRITE
		     ? post_plain_write(qp, work)
		     : work->opcode == IBV_WR_SEND && post_plain_send(qp, work)))
		return 0;
	return post_any(qp, work, count, call);
}

int rdmux_work_post_nothing(struct rdmux_qp *qp, uint64_t wr_id, uint32_t flags, const char *call)
{
	const struct rdmux_work work = { .wr_id = wr_id,
					 .opcode = RDMUX_WR_NOTHING,
					 .flags = flags };
	int err = check_queue(qp, 1, call);

	if (err)
		return err;
	count_posted(&qp->sends);
	if (qp->sends.halted || qp->sends.diverted || rdmux_qp_state(qp) != IBV_QPS_RTS)
		divert(qp, &work);
	else
		rdmux_work_succeed(qp, &work);
	return 0;
}
