#include "ofi/data/operation.h"

#include <inttypes.h>

#include "ofi/data/rendezvous.h"

void ofi_report(struct ofi_endpoint *endpoint, const struct ofi_report *report,
		const struct ofi_failure *failure)
{
	const struct fi_cq_tagged_entry entry = { report->context, .flags = report->kind };
	struct ofi_cq *cq = endpoint->tx.cq;

	if (cq && failure)
		ofi_cq_add_failure(cq, &entry, failure);
	else if (cq && !(report->flags & OFI_SILENT) && ofi_is_wanted(&endpoint->tx, report->flags))
		ofi_cq_add(cq, &entry, FI_ADDR_NOTAVAIL);

	struct ofi_counter *counter =
		endpoint->counters[report->kind & FI_SEND    ? OFI_COUNT_SEND
				   : report->kind & FI_WRITE ? OFI_COUNT_WRITE
							     : OFI_COUNT_READ];

	if (counter)
		ofi_counter_count(counter, !failure);
}

/* It may succeed over another connection, so its failure stands for all later requests. */
bool ofi_peer_note_failure(struct ofi_peer *peer, const struct ofi_failure *failure)
{
	if (peer->endpoint->type == FI_EP_DGRAM ||
	    rdmux_reason_class(failure->reason) != RDMUX_CLASS_SILENT ||
	    rdmux_reason_is_injected(failure->reason))
		return false;
	ofi_peer_break(peer, failure);
	return true;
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
	ofi_report(endpoint, &operation->report, failure);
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
		ofi_report(endpoint, &operation->report, NULL);
	if (operation->block)
		ofi_pool_put(&endpoint->block_pool, operation->block);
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

	peer->queued--;
	peer->reads -= reads(request);

	if (rdmux_likely(!syndrome)) {
		peer->answered |= request->operation == RDMUX_SEND;
		ofi_operation_finish(peer, operation, NULL);
		return;
	}

	const struct ofi_failure failure = ofi_failure_from_syndrome(syndrome);

	if (ofi_peer_note_failure(peer, &failure))
		rdmux_channel_give_up(channel, syndrome);
	if (operation->rendezvous)
		ofi_rendezvous_refused(peer, operation->rendezvous, &failure);
	ofi_operation_finish(peer, operation, &failure);
}

/* The program has been told that they were sent, so nothing may follow them. */
static void on_lost(struct rdmux_channel *channel, uint64_t count,
		    const struct rdmux_syndrome *syndrome)
{
	struct ofi_peer *peer = rdmux_container_of(channel, struct ofi_peer, messages);
	const struct ofi_failure failure = ofi_failure_from_syndrome(syndrome);
	char name[OFI_NAME_TEXT];

	if (peer->endpoint->type == FI_EP_DGRAM)
		return;
	ofi_peer_break(peer, &failure);
	rdmux_channel_give_up(channel, syndrome);
	rdmux_status_error(peer->endpoint->shown, fi_strerror(failure.error));
	rdmux_explain("%" PRIu64 " short send%s to %s failed after the buffer was given back: %s",
		      count, count == 1 ? "" : "s", ofi_name_text(&peer->name, name), failure.text);
	/* A receiver that has gone misses nothing. One that has not must not miss it unnoticed. */
	if (failure.error == FI_ECONNRESET)
		return;
	while (count--)
		ofi_report(peer->endpoint, &(struct ofi_report){ .kind = peer->injected_kind },
			   &failure);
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
	operation->rendezvous = 0;
	operation->block = NULL;
	return operation;
}

/* Makes it independent of the program's operands or payload. False if memory ran out. */
static bool copy(struct ofi_endpoint *endpoint, struct ofi_operation *operation,
		 const struct ofi_operands *operands)
{
	struct rdmux_request *request = &operation->request;
	size_t length = operands ? operands->length : request->length;
	uint8_t *bytes = operation->small;

	if (length > sizeof(operation->small))
		bytes = operation->block = ofi_pool_get(&endpoint->block_pool);
	if (!bytes)
		return false;
	if (operands) {
		request->operands = memcpy(bytes, request->operands, length);
	} else {
		rdmux_iov_gather(request->iov, request->iov_count, 0, bytes, length);
		operation->iov[0] = (struct iovec){ bytes, length };
		request->iov_count = 1;
	}
	return true;
}

struct ofi_operation *ofi_operation_create(struct ofi_endpoint *endpoint,
					   const struct rdmux_request *send)
{
	struct ofi_operation *operation = allocate(endpoint, send);

	if (!operation)
		return NULL;
	operation->request.iov_count = 1;
	operation->iov[0] = (struct iovec){ operation->small, send->length };
	operation->reported = true;
	return operation;
}

struct ofi_operation *ofi_operation_prepare(struct ofi_endpoint *endpoint,
					    const struct ofi_work *work)
{
	struct ofi_operation *operation = allocate(endpoint, &work->request);
	bool datagram = endpoint->type == FI_EP_DGRAM;
	bool copies = work->operands ||
		      (!reads(&work->request) && (work->report.flags & FI_INJECT || datagram));

	if (!operation)
		return NULL;
	operation->report = work->report;
	if (copies && !copy(endpoint, operation, work->operands)) {
		release(endpoint, operation);
		return NULL;
	}
	/* A datagram has been sent, whatever becomes of it. */
	if (datagram) {
		ofi_report(endpoint, &operation->report, NULL);
		operation->reported = true;
		operation->request.flags |= RDMUX_DATAGRAM;
	}
	return operation;
}
