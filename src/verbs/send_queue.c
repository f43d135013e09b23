/* send_queue.c: the ring of requests under way, and their completions. */
#include "verbs/send_queue.h"

#include <inttypes.h>
#include <stdalign.h>

#include "debug/check/loan.h"
#include "util/fault_spec.h"
#include "verbs/check/check.h"
#include "verbs/keys.h"
#include "verbs/multicast.h"
#include "verbs/pd.h"
#include "verbs/port.h"
#include "verbs/qp.h"
#include "verbs/result.h"

static const uint8_t status_of_class[] = {
	[RDMUX_CLASS_SILENT] = IBV_WC_RETRY_EXC_ERR,
	[RDMUX_CLASS_NOT_READY] = IBV_WC_RNR_RETRY_EXC_ERR,
	[RDMUX_CLASS_ACCESS] = IBV_WC_REM_ACCESS_ERR,
	[RDMUX_CLASS_INVALID] = IBV_WC_REM_INV_REQ_ERR,
	[RDMUX_CLASS_OPERATION] = IBV_WC_REM_OP_ERR,
	[RDMUX_CLASS_LOCAL] = IBV_WC_LOC_PROT_ERR,
};

static enum ibv_wc_status status_of(const struct rdmux_verdict *failure)
{
	static const uint8_t injected[RDMUX_STATUSES] = {
		[RDMUX_STATUS_LOCAL_LENGTH] = IBV_WC_LOC_LEN_ERR,
		[RDMUX_STATUS_LOCAL_QP_OPERATION] = IBV_WC_LOC_QP_OP_ERR,
		[RDMUX_STATUS_BAD_RESPONSE] = IBV_WC_BAD_RESP_ERR,
		[RDMUX_STATUS_FATAL] = IBV_WC_FATAL_ERR,
		[RDMUX_STATUS_GENERAL] = IBV_WC_GENERAL_ERR,
	};
	uint8_t chosen = injected[failure->detail[0] % RDMUX_STATUSES];

	if (failure->reason == RDMUX_REASON_INJECTED_LOCAL && chosen)
		return chosen;
	return status_of_class[rdmux_reason_class(failure->reason)];
}

int rdmux_send_queue_init(struct rdmux_send_queue *queue, struct ibv_pd *pd,
			  const struct ibv_qp_cap *cap, bool signal_all)
{
	size_t gathered = cap->max_send_sge * (sizeof(struct iovec) + sizeof(uint32_t));
	size_t copied = sizeof(struct iovec) + cap->max_inline_data;
	size_t size = sizeof(struct rdmux_send_entry) + RDMUX_MAX(gathered, copied);

	*queue = (struct rdmux_send_queue){
		.depth = cap->max_send_wr,
		.max_sge = cap->max_send_sge,
		.max_inline = cap->max_inline_data,
		.signal_all = signal_all,
		.stride = size + -size % alignof(struct rdmux_send_entry),
	};
	rdmux_list_init(&queue->backlog);
	rdmux_list_init(&queue->loans);
	queue->ring = rdmux_ring_allocate(pd, RDMUX_RING_SEND, queue->depth, queue->stride);
	return queue->ring ? 0 : -ENOMEM;
}

void rdmux_send_queue_destroy(struct rdmux_send_queue *queue)
{
	rdmux_ring_free(queue->ring);
}

/* The entry that has @older ones before it. */
static struct rdmux_send_entry *entry_at(const struct rdmux_send_queue *queue, uint32_t older)
{
	size_t index = queue->first + older;

	if (index >= queue->depth)
		index -= queue->depth;
	return (struct rdmux_send_entry *)(void *)(queue->ring + index * queue->stride);
}

struct rdmux_send_entry *rdmux_send_queue_oldest(const struct rdmux_send_queue *queue)
{
	return entry_at(queue, 0);
}

struct rdmux_send_entry *rdmux_send_queue_append(struct rdmux_send_queue *queue)
{
	struct rdmux_send_entry *entry = entry_at(queue, queue->queued++);

	entry->done = false;
	return entry;
}

void rdmux_send_retire(struct rdmux_qp *qp, const struct rdmux_send_outcome *outcome)
{
	struct rdmux_send_queue *queue = &qp->sends;

	queue->unreported++;
	queue->reads_unreported += outcome->opcode->fetches;
	if (!outcome->signalled && outcome->status == IBV_WC_SUCCESS)
		return;

	const struct rdmux_completion completion = {
		.wc.wr_id = outcome->wr_id,
		.wc.status = outcome->status,
		.wc.opcode = outcome->opcode->completion,
		.wc.vendor_err = outcome->reason,
		.wc.byte_len = outcome->length,
		.wc.qp_num = qp->ibv.qp_num,
		.returns = &queue->returns,
		.slots = queue->unreported,
		.reads = queue->reads_unreported,
	};

	queue->unreported = 0;
	queue->reads_unreported = 0;
	rdmux_qp_report(qp, qp->ibv.send_cq, &completion, false);
}

static void retire_oldest(struct rdmux_qp *qp)
{
	struct rdmux_send_queue *queue = &qp->sends;

	rdmux_send_retire(qp, &entry_at(queue, 0)->outcome);
	/* An empty ring starts again, so a deep queue that keeps up touches little of it. */
	if (!--queue->queued || ++queue->first == queue->depth)
		queue->first = 0;
}

uint32_t rdmux_send_queue_unsignalled(const struct rdmux_send_queue *queue)
{
	uint32_t count = 0;

	for (uint32_t older = 0; older < queue->queued; older++)
		count += !entry_at(queue, older)->outcome.signalled;
	return count;
}

static bool oldest_is_done(const struct rdmux_send_queue *queue)
{
	return queue->queued && entry_at(queue, 0)->done;
}

bool rdmux_send_queue_failed(const struct rdmux_send_queue *queue)
{
	return oldest_is_done(queue) && entry_at(queue, 0)->outcome.status != IBV_WC_SUCCESS;
}

/* Retires what it can. True if it stopped at a failure, which needs the engine lock. */
static bool settle(struct rdmux_qp *qp, struct rdmux_send_entry *entry, enum ibv_wc_status status)
{
	entry->done = true;
	entry->outcome.status = status;
	if (status != IBV_WC_SUCCESS)
		qp->sends.halted = true;
	if (status != IBV_WC_SUCCESS && status != IBV_WC_WR_FLUSH_ERR)
		rdmux_status_error(qp->shown, ibv_wc_status_str(status));
	while (oldest_is_done(&qp->sends)) {
		if (rdmux_unlikely(rdmux_send_queue_failed(&qp->sends)))
			return true;
		retire_oldest(qp);
	}
	return false;
}

void rdmux_send_finish(struct rdmux_qp *qp, struct rdmux_send_entry *entry,
		       enum ibv_wc_status status)
{
	if (settle(qp, entry, status) || (rdmux_unlikely(qp->sends.awaited) && !qp->sends.queued))
		rdmux_task_defer(&qp->trouble);
	else if (qp->sends.turns.first_held)
		rdmux_turns_release(&qp->sends);
}

void rdmux_send_queue_flush(struct rdmux_qp *qp)
{
	struct rdmux_send_queue *queue = &qp->sends;

	if (rdmux_send_queue_failed(queue))
		retire_oldest(qp);
	while (queue->queued) {
		struct rdmux_send_outcome *outcome = &entry_at(queue, 0)->outcome;

		outcome->status = IBV_WC_WR_FLUSH_ERR;
		outcome->reason = RDMUX_REASON_NONE;
		retire_oldest(qp);
	}
	queue->halted = false;
	queue->turns.first_held = NULL;
}

void rdmux_send_queue_reset(struct rdmux_send_queue *queue)
{
	queue->halted = false;
	rdmux_loans_cancel(&queue->loans);
	queue->posted = queue->returns.slots;
	rdmux_status_set(&queue->returns.shown->entered, queue->posted);
	queue->reads_posted = queue->returns.reads;
	queue->unreported = 0;
	queue->reads_unreported = 0;
	queue->first = 0;
	queue->queued = 0;
	queue->turns.first_held = NULL;
}

static struct rdmux_send_entry *entry_of(struct rdmux_request *request)
{
	return rdmux_container_of(request, struct rdmux_send_entry, request);
}

/* The engine knows nothing of routes, nor that an lkey is an rkey less one bit. */
static const char *cause_text(const struct rdmux_channel *channel,
			      const struct rdmux_request *request,
			      const struct rdmux_verdict *failure, char text[RDMUX_VERDICT_TEXT])
{
	if (channel->endpoint == RDMUX_ENDPOINT_ANY)
		return "no QP can have the address that it was sent to; check dlid or dgid in "
		       "ah_attr, and the QP number";
	if (failure->reason == RDMUX_REASON_NO_REGION && request->key &&
	    !(request->key & RDMUX_RKEY_BIT))
		return "its key is no rkey, which has the top bit set; the peer may have sent its "
		       "lkey instead";
	return rdmux_verdict_text(failure, text);
}

static RDMUX_COLD void fail(struct rdmux_channel *channel, struct rdmux_send_entry *entry,
			    const struct rdmux_verdict *failure)
{
	struct rdmux_qp *qp = rdmux_qp_of_channel(channel);
	enum ibv_wc_status status = status_of(failure);
	char text[RDMUX_VERDICT_TEXT];

	rdmux_explain("QP %#x: %s with wr_id %#" PRIx64 " to QP %#x failed with \"%s\": %s",
		      qp->ibv.qp_num, entry->outcome.opcode->name, entry->outcome.wr_id,
		      qp->type->addressed ? rdmux_qp_number(channel->peer.slot, channel->endpoint)
					  : qp->attr.dest_qp_num,
		      ibv_wc_status_str(status),
		      cause_text(channel, &entry->request, failure, text));
	entry->outcome.reason = failure->reason;
	rdmux_channel_close(channel);
	if (settle(qp, entry, status))
		rdmux_qp_stop_sending(qp);
}

static RDMUX_FLAT void complete(struct rdmux_channel *channel, struct rdmux_request *request,
				const struct rdmux_verdict *failure)
{
	if (channel->service == RDMUX_SERVICE_DC && !failure)
		rdmux_destination_note_taken(channel, request->token);
	if (rdmux_unlikely(failure))
		fail(channel, entry_of(request), failure);
	else if (rdmux_unlikely(request->marks & RDMUX_MARK_MULTICAST))
		rdmux_multicast_sent(channel, entry_of(request));
	else
		rdmux_send_finish(rdmux_qp_of_channel(channel), entry_of(request), IBV_WC_SUCCESS);
}

static bool verify(struct rdmux_channel *channel, struct rdmux_request *request)
{
	struct rdmux_send_entry *entry = entry_of(request);
	const uint32_t *lkeys = rdmux_send_entry_lkeys(entry);
	uint32_t domain = rdmux_qp_of_channel(channel)->domain;

	for (unsigned i = 0; i < entry->lkey_count; i++)
		if (entry->iov[i].iov_len &&
		    !rdmux_lkey_still_covers(lkeys[i], entry->iov[i], domain,
					     entry->outcome.opcode->fetches))
			return false;
	return true;
}

const struct rdmux_channel_ops rdmux_send_channel_ops = {
	.complete = complete,
	.verify = verify,
	.repeating = rdmux_check_repeating,
};
