#include "verbs/backlog.h"

#include <stdlib.h>

#include "verbs/keys.h"
#include "verbs/qp.h"
#include "verbs/window.h"
#include "verbs/xrc/sender.h"

struct held_work {
	struct rdmux_list node;
	struct rdmux_work work;
	struct rdmux_route route;
	/* Its scatter entries, or one that points to the inline data after it. */
	struct ibv_sge sges[];
};

static struct held_work *copy_work(const struct rdmux_work *work)
{
	bool copied = rdmux_work_is_inline(work);
	uint32_t count = copied ? 1 : work->sge_count;
	size_t bytes = copied ? rdmux_sges_length(work->sges, work->sge_count) : 0;
	struct held_work *held = malloc(sizeof(*held) + count * sizeof(*held->sges) + bytes);

	if (!held)
		return NULL;
	held->work = *work;
	held->work.sges = held->sges;
	held->work.sge_count = count;
	if (work->route) {
		held->route = *work->route;
		held->work.route = &held->route;
	}

	uint8_t *end = (uint8_t *)&held->sges[count];

	if (copied)
		held->sges[0] = (struct ibv_sge){ .addr = (uintptr_t)end, .length = bytes };
	for (uint32_t i = 0; i < work->sge_count; i++) {
		const struct ibv_sge *sge = &work->sges[i];

		if (!copied)
			held->sges[i] = *sge;
		else if (sge->length)
			end = mempcpy(end, (void *)(uintptr_t)sge->addr, sge->length);
	}
	return held;
}

static struct held_work *first_held(const struct rdmux_send_queue *queue)
{
	return rdmux_list_empty(&queue->backlog)
		       ? NULL
		       : rdmux_container_of(queue->backlog.next, struct held_work, node);
}

static bool is_local(const struct rdmux_work *work)
{
	return rdmux_opcodes[work->opcode].operation == RDMUX_LOCAL;
}

static bool can_start(const struct rdmux_qp *qp, const struct rdmux_work *work)
{
	if (qp->sends.halted || rdmux_qp_state(qp) != IBV_QPS_RTS)
		return false;
	return !qp->sends.queued ||
	       !(is_local(work) || qp->sends.alone || rdmux_xrc_is_relayed(qp, work));
}

static void start(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	qp->sends.alone = rdmux_xrc_is_relayed(qp, work);
	if (is_local(work))
		rdmux_window_carry_out(qp, work);
	else if (qp->type->service == RDMUX_SERVICE_XRC)
		rdmux_xrc_start(qp, work);
	else
		rdmux_work_start(qp, work);
}

/* Tells posts and completions whether they have anything to do with us. */
static void update_flags(struct rdmux_qp *qp)
{
	struct rdmux_send_queue *queue = &qp->sends;

	queue->awaited = first_held(queue) || rdmux_qp_state(qp) == IBV_QPS_SQD;
	queue->diverted = queue->awaited || qp->type->service == RDMUX_SERVICE_XRC;
}

void rdmux_backlog_add(struct rdmux_qp *qp, const struct rdmux_work *work)
{
	struct rdmux_send_queue *queue = &qp->sends;

	if (!first_held(queue) && !is_local(work) && can_start(qp, work)) {
		start(qp, work);
		return;
	}

	struct held_work *held = copy_work(work);

	if (!held) {
		rdmux_work_fail(qp, work, IBV_WC_GENERAL_ERR, "there is no memory to hold it in");
		return;
	}
	rdmux_list_append(&queue->backlog, &held->node);
	update_flags(qp);
	if (can_start(qp, &first_held(queue)->work))
		rdmux_task_defer(&qp->trouble);
}

void rdmux_backlog_advance(struct rdmux_qp *qp)
{
	struct rdmux_send_queue *queue = &qp->sends;

	rdmux_list_for_each(node, &queue->backlog) {
		struct held_work *held = rdmux_container_of(node, struct held_work, node);

		if (!can_start(qp, &held->work))
			break;
		rdmux_list_remove(node);
		start(qp, &held->work);
		free(held);
	}
	update_flags(qp);
	if (rdmux_qp_state(qp) == IBV_QPS_SQD && !queue->queued && qp->attr.en_sqd_async_notify) {
		qp->attr.en_sqd_async_notify = 0;
		rdmux_qp_raise(qp, IBV_EVENT_SQ_DRAINED);
	}
}

void rdmux_backlog_flush(struct rdmux_qp *qp)
{
	rdmux_list_for_each(node, &qp->sends.backlog)
		rdmux_work_flush(qp, &rdmux_container_of(node, struct held_work, node)->work);
	rdmux_backlog_reset(qp);
}

void rdmux_backlog_reset(struct rdmux_qp *qp)
{
	rdmux_list_for_each(node, &qp->sends.backlog)
		free(rdmux_container_of(node, struct held_work, node));
	rdmux_list_init(&qp->sends.backlog);
	update_flags(qp);
}
