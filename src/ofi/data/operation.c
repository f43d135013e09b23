#include "ofi/data/operation.h"

#include <inttypes.h>

#include "ofi/data/transfer.h"
#include "util/log.h"

static void count(struct ofi_endpoint *endpoint, uint64_t kind, bool success)
{
	struct ofi_counter *counter = endpoint->counters[kind & FI_SEND    ? OFI_COUNT_SEND
							 : kind & FI_WRITE ? OFI_COUNT_WRITE
									   : OFI_COUNT_READ];

	if (counter)
		ofi_counter_count(counter, success);
}

void ofi_report_success(struct ofi_endpoint *endpoint, const struct ofi_report *report)
{
	if (!(report->flags & OFI_SILENT) && endpoint->tx.cq &&
	    (!endpoint->tx.selective || report->flags & FI_COMPLETION))
		ofi_cq_add(endpoint->tx.cq,
			   &(struct fi_cq_tagged_entry){ report->context, .flags = report->kind },
			   FI_ADDR_NOTAVAIL);
	count(endpoint, report->kind, true);
}

void ofi_report_failure(struct ofi_endpoint *endpoint, const struct ofi_report *report,
			const struct ofi_failure *failure)
{
	if (endpoint->tx.cq)
		ofi_cq_add_failure(
			endpoint->tx.cq,
			&(struct fi_cq_tagged_entry){ report->context, .flags = report->kind },
			failure);
	count(endpoint, report->kind, false);
}

/* It may succeed over another connection, so its failure stands for all later requests. */
static bool ends_stream(const struct ofi_peer *peer, const struct rdmux_syndrome *syndrome)
{
	return peer->endpoint->type != FI_EP_DGRAM &&
	       rdmux_reason_class(syndrome->reason) == RDMUX_CLASS_SILENT &&
	       !rdmux_reason_is_injected(syndrome->reason);
}

void ofi_peer_note_failure(struct ofi_peer *peer, const struct rdmux_syndrome *syndrome)
{
	struct ofi_failure failure;

	if (ends_stream(peer, syndrome))
		ofi_peer_break(peer, ofi_failure_from_syndrome(&failure, syndrome));
}

static void note_gap(struct ofi_peer *peer)
{
	const struct ofi_cq *cq = peer->endpoint->tx.cq;

	if ((peer->broken || peer->state == OFI_PEER_ENDED) && cq && !peer->lost_a_send) {
		peer->lost_a_send = true;
		peer->failure_to_read = cq->failures_added;
	}
}

static RDMUX_COLD void fail(struct ofi_peer *peer, const struct ofi_operation *operation,
			    const struct ofi_failure *failure)
{
	static const char *const names[] = {
		[RDMUX_SEND] = "a send",
		[RDMUX_WRITE] = "a write",
		[RDMUX_READ] = "a read",
		[RDMUX_ATOMIC] = "an atomic operation",
	};
	struct ofi_endpoint *endpoint = peer->endpoint;

	char name[OFI_NAME_TEXT];

	rdmux_status_error(endpoint->shown, fi_strerror(failure->error));
	if (operation->reported)
		return;
	if (endpoint->type != FI_EP_DGRAM)
		rdmux_explain("%s of %" PRIu64 " bytes to %s failed: %s",
			      names[operation->request.operation], operation->request.length,
			      ofi_name_text(&peer->name, name), failure->text);
	ofi_report_failure(endpoint, &operation->report, failure);
	note_gap(peer);
}

static void release(struct ofi_endpoint *endpoint, struct ofi_operation *operation)
{
	rdmux_status_step(&endpoint->shown->queues[RDMUX_STATUS_SENDS].left);
	ofi_pool_put(&endpoint->operation_pool, operation);
}

void ofi_operation_finish(struct ofi_peer *peer, struct ofi_operation *operation,
			  const struct ofi_failure *failure)
{
	struct ofi_endpoint *endpoint = peer->endpoint;

	if (failure)
		fail(peer, operation, failure);
	else if (!operation->reported)
		ofi_report_success(endpoint, &operation->report);
	if (operation->block)
		ofi_pool_put(operation->pool, operation->block);
	release(endpoint, operation);
	ofi_peer_let_go(peer);
}

static bool reads(const struct rdmux_request *request)
{
	return request->operation == RDMUX_READ;
}

static RDMUX_FLAT void on_complete(struct rdmux_channel *channel, struct rdmux_request *request,
				   const struct rdmux_syndrome *syndrome)
{
	struct ofi_peer *peer = rdmux_container_of(channel, struct ofi_peer, messages);
	struct ofi_operation *operation =
		rdmux_container_of(request, struct ofi_operation, request);

	struct ofi_failure failure;

	peer->queued--;
	peer->reads -= reads(request);

	if (rdmux_likely(!syndrome)) {
		peer->answered |= request->operation == RDMUX_SEND;
		ofi_operation_finish(peer, operation, NULL);
		return;
	}
	ofi_failure_from_syndrome(&failure, syndrome);
	if (ends_stream(peer, syndrome)) {
		ofi_peer_break(peer, &failure);
		rdmux_channel_give_up(channel, syndrome);
	}
	if (operation->transfer)
		ofi_transfer_refused(peer, operation->transfer, &failure);
	ofi_operation_finish(peer, operation, &failure);
}

/* The program has been told that they were sent, so nothing may follow them. */
static void on_lost(struct rdmux_channel *channel, uint64_t count,
		    const struct rdmux_syndrome *syndrome)
{
	struct ofi_peer *peer = rdmux_container_of(channel, struct ofi_peer, messages);
	struct ofi_failure failure;
	char name[OFI_NAME_TEXT];

	if (peer->endpoint->type == FI_EP_DGRAM)
		return;
	ofi_peer_break(peer, ofi_failure_from_syndrome(&failure, syndrome));
	rdmux_channel_give_up(channel, syndrome);
	rdmux_status_error(peer->endpoint->shown, fi_strerror(failure.error));
	rdmux_explain("%" PRIu64 " short send%s to %s failed after the buffer was given back: %s",
		      count, count == 1 ? "" : "s", ofi_name_text(&peer->name, name), failure.text);
	/* A receiver that has gone misses nothing. One that has not must not miss it unnoticed. */
	if (failure.error == FI_ECONNRESET)
		return;
	while (count--)
		ofi_report_failure(peer->endpoint,
				   &(struct ofi_report){ .kind = peer->injected_kind }, &failure);
	note_gap(peer);
}

const struct rdmux_channel_ops ofi_message_channel_ops = { .complete = on_complete,
							   .lost = on_lost };

void ofi_operation_post(struct ofi_peer *peer, struct ofi_operation *operation)
{
	struct rdmux_request *request = &operation->request;

	if (rdmux_unlikely(peer->reads) && !reads(request) &&
	    peer->endpoint->order & OFI_ORDER_AFTER_READS)
		request->flags |= RDMUX_FENCE;
	peer->queued++;
	peer->reads += reads(request);
	rdmux_channel_post(&peer->messages, request);
}

static struct ofi_operation *allocate(struct ofi_endpoint *endpoint,
				      const struct rdmux_request *request)
{
	struct ofi_operation *operation = ofi_pool_get(&endpoint->operation_pool);

	if (!operation)
		return NULL;
	rdmux_status_step(&endpoint->shown->queues[RDMUX_STATUS_SENDS].entered);
	memcpy(&operation->request, request, offsetof(struct rdmux_request, next));
	for (unsigned i = 0; i < request->iov_count; i++)
		operation->iov[i] = request->iov[i];
	operation->request.iov = operation->iov;
	operation->reported = false;
	operation->transfer = 0;
	operation->block = NULL;
	return operation;
}

static uint8_t *storage(struct ofi_endpoint *endpoint, struct ofi_operation *operation,
			size_t length)
{
	if (length <= sizeof(operation->small))
		return operation->small;
	operation->pool =
		length <= OFI_INJECT_MAX ? &endpoint->short_block_pool : &endpoint->block_pool;
	return operation->block = ofi_pool_get(operation->pool);
}

/* Makes a send or write independent of the program's buffers. False if memory ran out. */
static bool copy_payload(struct ofi_endpoint *endpoint, struct ofi_operation *operation)
{
	struct rdmux_request *request = &operation->request;
	uint8_t *copy = storage(endpoint, operation, request->length);

	if (!copy)
		return false;
	rdmux_iov_gather(request->iov, request->iov_count, 0, copy, request->length);
	operation->iov[0] = (struct iovec){ copy, request->length };
	request->iov_count = 1;
	return true;
}

static bool copy_operands(struct ofi_endpoint *endpoint, struct ofi_operation *operation,
			  size_t length)
{
	uint8_t *copy = storage(endpoint, operation, length);

	if (copy)
		operation->request.operands = memcpy(copy, operation->request.operands, length);
	return copy;
}

struct ofi_operation *ofi_operation_create(struct ofi_endpoint *endpoint, size_t length)
{
	struct ofi_operation *operation =
		allocate(endpoint, &(struct rdmux_request){ .operation = RDMUX_SEND,
							    .flags = RDMUX_UNAWAITED,
							    .length = length });

	if (!operation)
		return NULL;
	operation->request.iov_count = 1;
	operation->iov[0] = (struct iovec){ operation->small, length };
	operation->report.kind = 0;
	operation->reported = true;
	return operation;
}

struct ofi_operation *ofi_operation_prepare(struct ofi_endpoint *endpoint,
					    const struct ofi_work *work)
{
	struct ofi_operation *operation = allocate(endpoint, &work->request);
	bool datagram = endpoint->type == FI_EP_DGRAM, whole = true;

	if (!operation)
		return NULL;
	operation->report = work->report;
	if (work->operands)
		whole = copy_operands(endpoint, operation, work->operands->length);
	else if (!reads(&work->request) && (work->report.flags & FI_INJECT || datagram))
		whole = copy_payload(endpoint, operation);
	if (!whole) {
		release(endpoint, operation);
		return NULL;
	}
	/* A datagram has been sent, whatever becomes of it. */
	if (datagram) {
		ofi_report_success(endpoint, &operation->report);
		operation->reported = true;
		operation->request.flags |= RDMUX_DATAGRAM;
	}
	return operation;
}
