/* sends.c: follows each send request, as a loan, from its post to the poll that covers it. */
#include <inttypes.h>

#include "debug/check/loan.h"
#include "debug/check/terms.h"
#include "init/engine.h"
#include "verbs/check/check.h"
#include "verbs/keys.h"
#include "verbs/port.h"
#include "verbs/qp.h"
#include "verbs/result.h"
#include "verbs/work.h"

#define ID_NAME "wr_id"

/* On many adapters the two keys of an MR are equal, so that either passes for the other. */
static void check_keys(const struct rdmux_qp *qp, const struct rdmux_work *work, bool has_lkeys,
		       const struct rdmux_call *call)
{
	const struct rdmux_opcode *opcode = &rdmux_opcodes[work->opcode];
	bool remote = opcode->operation != RDMUX_SEND && opcode->operation != RDMUX_LOCAL &&
		      rdmux_sges_length(work->sges, work->sge_count);
	uint32_t index = remote ? work->rkey >> RDMUX_KEY_INDEX_SHIFT : 0;

	if (index && index < RDMUX_KEYS)
		rdmux_check_report(
			call, NULL,
			"QP %#x: the %s with wr_id %#" PRIx64
			" has the lkey %#x as its rkey; have the peer send its MR's rkey",
			qp->ibv.qp_num, opcode->name, work->wr_id, work->rkey);
	for (unsigned i = 0; has_lkeys && i < work->sge_count; i++) {
		uint32_t key = work->sges[i].lkey;

		if (work->sges[i].length && key > RDMUX_RKEY_BIT &&
		    rdmux_lkey_live(key - RDMUX_RKEY_BIT))
			rdmux_check_report(call, NULL,
					   "QP %#x: the %s with wr_id %#" PRIx64
					   " has the rkey %#x as an lkey; give the MR's lkey",
					   qp->ibv.qp_num, opcode->name, work->wr_id, key);
	}
}

static void check_terms(const struct rdmux_qp *qp, bool fetches, const struct rdmux_call *call)
{
	if (!qp->type->addressed)
		rdmux_terms_check_peer(&qp->channel, fetches, call);
}

/* A request that is malformed is left for rdmux_work_post to refuse. */
static void lend(struct rdmux_qp *qp, const struct rdmux_work *work, uint32_t serial,
		 const struct rdmux_call *call, struct rdmux_list *loans)
{
	if (work->opcode >= RDMUX_OPCODES || !(qp->type->opcodes & 1u << work->opcode) ||
	    work->sge_count > qp->sends.max_sge)
		return;

	const struct rdmux_opcode *opcode = &rdmux_opcodes[work->opcode];
	bool has_lkeys = opcode->operation != RDMUX_LOCAL && !rdmux_work_is_inline(work);
	struct iovec iov[RDMUX_MAX_SGE];

	check_keys(qp, work, has_lkeys, call);
	check_terms(qp, opcode->fetches, call);

	/* Completions that overrun their CQ are never polled. */
	bool lent = has_lkeys &&
		    rdmux_check_buffers(work->sges, work->sge_count, qp->domain, call->name, call,
					iov) &&
		    (opcode->fetches || !rdmux_cq(qp->ibv.send_cq)->ignores_overrun);
	struct rdmux_loan *loan =
		rdmux_loan_begin(call, iov, lent ? work->sge_count : 0, opcode->fetches);

	if (!loan)
		return;
	loan->id = work->wr_id;
	loan->serial = serial;
	loan->what = opcode->name;
	rdmux_list_append(loans, &loan->node);
}

/* Ends the loans whose slots have come back. After a failure the program owes nothing. */
static void settle(struct rdmux_qp *qp, bool success)
{
	uint32_t returned = qp->sends.returns.slots;

	rdmux_list_for_each(node, &qp->sends.loans) {
		struct rdmux_loan *loan = rdmux_loan_of(node);

		if ((int32_t)(loan->serial - returned) >= 0)
			return;
		if (!success) {
			rdmux_loan_cancel(loan);
			continue;
		}
		/* The link may not have been up at the post. */
		if (loan->call.depth)
			check_terms(qp, loan->fills, &loan->call);
		rdmux_loan_end(loan, ID_NAME);
	}
}

/* Where the adapter acknowledges nothing, a program may take the peer's answer for a completion. */
static void settle_by_answer(struct rdmux_qp *qp)
{
	rdmux_list_for_each(node, &qp->sends.loans)
		rdmux_loan_end(rdmux_loan_of(node), ID_NAME);
}

/* A stack trace takes many times as long as a read or an inline write on the direct path. */
static bool may_be_reported_later(const struct rdmux_qp *qp, const struct rdmux_work *work,
				  uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		if (!rdmux_opcodes[work[i].opcode].fetches && !rdmux_work_is_inline(&work[i]))
			return true;
	return qp->sends.queued || !rdmux_list_empty(&qp->sends.backlog);
}

int rdmux_check_post(struct rdmux_qp *qp, const struct rdmux_work *work, uint32_t count,
		     const char *name)
{
	struct rdmux_list loans = RDMUX_LIST_INIT(loans);
	struct rdmux_call call = { .name = name };

	rdmux_engine_lock();
	rdmux_lock(&qp->lock);
	if (qp->ibv.send_cq && rdmux_cq(qp->ibv.send_cq)->ignores_overrun)
		settle(qp, false);
	if (rdmux_qp_state(qp) == IBV_QPS_RTS && count <= qp->sends.depth)
		for (uint32_t i = 0; i < count; i++)
			lend(qp, &work[i], qp->sends.posted + i, &call, &loans);

	int err = rdmux_work_post(qp, work, count, name);

	if (err)
		rdmux_loans_cancel(&loans);
	/* Only now, so that the request travels meanwhile. */
	if (!err && may_be_reported_later(qp, work, count))
		rdmux_call_capture(&call, name);
	rdmux_list_for_each(node, &loans)
		rdmux_loan_of(node)->call = call;
	rdmux_list_splice(&qp->sends.loans, &loans);
	rdmux_unlock(&qp->lock);
	rdmux_engine_unlock();
	return err;
}

int rdmux_check_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	for (; wr; wr = wr->next) {
		struct rdmux_work work;

		rdmux_post_translate(rdmux_qp(qp), wr, &work);

		int err = rdmux_check_post(rdmux_qp(qp), &work, 1, "ibv_post_send");

		if (err) {
			*bad_wr = wr;
			return rdmux_as_errno(err);
		}
	}
	return 0;
}

void rdmux_check_polled(const struct ibv_wc *wc, int count)
{
	rdmux_engine_lock();
	for (int i = 0; i < count; i++) {
		struct rdmux_qp *qp = rdmux_qp_find(wc[i].qp_num);

		if (!qp)
			continue;
		rdmux_lock(&qp->lock);
		settle(qp, wc[i].status == IBV_WC_SUCCESS);
		if (!qp->type->reliable && wc[i].status == IBV_WC_SUCCESS &&
		    wc[i].opcode & IBV_WC_RECV)
			settle_by_answer(qp);
		rdmux_unlock(&qp->lock);
	}
	rdmux_engine_unlock();
}

static struct rdmux_send_entry *entry_of(struct rdmux_request *request)
{
	return rdmux_container_of(request, struct rdmux_send_entry, request);
}

/* The first loan from @node on that could be that of @entry. */
static struct rdmux_loan *find_loan(struct rdmux_qp *qp, struct rdmux_list *node,
				    const struct rdmux_send_entry *entry)
{
	uint32_t oldest = qp->sends.posted - qp->sends.queued;

	rdmux_list_for_each(waiting, &qp->sends.backlog)
		oldest--;
	for (; node != &qp->sends.loans; node = node->next) {
		struct rdmux_loan *loan = rdmux_loan_of(node);

		if ((int32_t)(loan->serial - oldest) >= 0 && loan->id == entry->outcome.wr_id)
			return loan;
	}
	return NULL;
}

/* The engine is about to read the buffers of requests that were posted some time ago. */
static void check_still_mapped(struct rdmux_qp *qp, struct rdmux_request *request,
			       struct rdmux_loan *loan)
{
	while (loan) {
		struct rdmux_send_entry *entry = entry_of(request);

		if (!rdmux_loan_is_mapped(loan, ID_NAME))
			for (unsigned i = 0; i < entry->lkey_count; i++)
				rdmux_check_invalidate(rdmux_send_entry_lkeys(entry)[i]);
		request = request->next;
		loan = request ? find_loan(qp, loan->node.next, entry_of(request)) : NULL;
	}
}

void rdmux_check_repeating(struct rdmux_channel *channel, bool unready)
{
	struct rdmux_qp *qp = rdmux_qp_of_channel(channel);
	struct rdmux_loan *loan = find_loan(qp, qp->sends.loans.next, entry_of(channel->head));
	uint64_t now = rdmux_now();

	if (!loan)
		return;
	check_still_mapped(qp, channel->head, loan);
	if (!unready || !loan->refused_at)
		loan->refused_at = unready ? now : 0;
	else if (now - loan->refused_at >= RDMUX_CHECK_PATIENCE_SECONDS * RDMUX_SECOND)
		rdmux_check_report(&loan->call, NULL,
				   "QP %#x: the %s with wr_id %#" PRIx64
				   " has been stuck for %d seconds, because QP %#x has no receive "
				   "posted; post one there before sending",
				   qp->ibv.qp_num, loan->what, loan->id,
				   RDMUX_CHECK_PATIENCE_SECONDS,
				   rdmux_qp_number(channel->peer.slot, channel->endpoint));
}
