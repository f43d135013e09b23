#include "ofi/data/transmit.h"

#include <inttypes.h>

#include "engine/engine.h"
#include "engine/progress/progress.h"
#include "ofi/data/transfer.h"
#include "ofi/data/trigger.h"
#include "ofi/endpoint/datagram.h"
#include "util/iov.h"
#include "util/log.h"

/* Where the peer's memory is out of reach, an offer saves no copy and costs a round trip. */
#define EAGER_MAX_WITHOUT_CMA ((size_t)128 << 10)
/* A program that only sends must still take its acknowledgements in now and then. */
#define PROGRESS_INTERVAL 64

#define UNSUPPORTED_FLAGS (FI_COMMIT_COMPLETE | FI_MULTICAST)
#define NOT_AT_ONCE                                                                                \
	(FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE | FI_TRIGGER | \
	 UNSUPPORTED_FLAGS)

static void count(struct ofi_endpoint *endpoint, uint64_t kind, bool success)
{
	struct ofi_counter *counter = endpoint->counters[kind & FI_SEND    ? OFI_COUNT_SEND
							 : kind & FI_WRITE ? OFI_COUNT_WRITE
									   : OFI_COUNT_READ];

	if (counter)
		ofi_counter_count(counter, success);
}

static void report_success(struct ofi_endpoint *endpoint, const struct ofi_report *report)
{
	if (!(report->flags & OFI_SILENT) && endpoint->tx.cq &&
	    (!endpoint->tx.selective || report->flags & FI_COMPLETION))
		ofi_cq_add(endpoint->tx.cq,
			   &(struct fi_cq_tagged_entry){ report->context, .flags = report->kind },
			   FI_ADDR_NOTAVAIL);
	count(endpoint, report->kind, true);
}

static void report_failure(struct ofi_endpoint *endpoint, const struct ofi_report *report,
			   const struct ofi_failure *failure)
{
	if (endpoint->tx.cq)
		ofi_cq_add_failure(
			endpoint->tx.cq,
			&(struct fi_cq_tagged_entry){ report->context, .flags = report->kind },
			failure);
	count(endpoint, report->kind, false);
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
	char name[OFI_NAME_TEXT];

	if (operation->report.kind && peer->endpoint->type != FI_EP_DGRAM)
		rdmux_explain("%s of %" PRIu64 " bytes to %s failed%s: %s",
			      names[operation->request.operation], operation->request.length,
			      ofi_name_text(&peer->name, name),
			      operation->reported ? " after its buffer was given back" : "",
			      failure->text);
	if (!operation->reported)
		report_failure(peer->endpoint, &operation->report, failure);
}

void ofi_operation_finish(struct ofi_peer *peer, struct ofi_operation *operation,
			  const struct ofi_failure *failure)
{
	struct ofi_endpoint *endpoint = peer->endpoint;

	if (failure)
		fail(peer, operation, failure);
	else if (!operation->reported)
		report_success(endpoint, &operation->report);
	if (operation->block)
		ofi_pool_put(&endpoint->block_pool, operation->block);
	ofi_pool_put(&endpoint->operation_pool, operation);
	ofi_peer_let_go(peer);
}

static bool reads(const struct rdmux_request *request)
{
	return request->operation == RDMUX_READ;
}

static OFI_HOT void on_complete(struct rdmux_channel *channel, struct rdmux_request *request,
				const struct rdmux_verdict *verdict)
{
	struct ofi_peer *peer = rdmux_container_of(channel, struct ofi_peer, messages);
	struct ofi_operation *operation =
		rdmux_container_of(request, struct ofi_operation, request);
	struct ofi_failure failure;

	peer->queued--;
	peer->reads -= reads(request);
	if (rdmux_likely(!verdict)) {
		ofi_operation_finish(peer, operation, NULL);
		return;
	}
	ofi_failure_from_verdict(&failure, verdict);
	if (operation->transfer)
		ofi_transfer_refused(peer, operation->transfer, &failure);
	ofi_operation_finish(peer, operation, &failure);
}

const struct rdmux_channel_ops ofi_message_channel_ops = { .complete = on_complete };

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
	return operation->block = ofi_pool_get(&endpoint->block_pool);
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

/* A send that has nothing to report, with no marks and no buffer yet; or NULL. */
static struct ofi_operation *allocate_send(struct ofi_endpoint *endpoint, size_t length)
{
	struct ofi_operation *operation = ofi_pool_get(&endpoint->operation_pool);

	if (rdmux_unlikely(!operation))
		return NULL;

	struct rdmux_request *request = &operation->request;

	request->operation = RDMUX_SEND;
	request->flags = 0;
	request->iov_count = 1;
	request->iov = operation->iov;
	request->length = length;
	request->token = 0;
	operation->report.kind = 0;
	operation->reported = true;
	operation->transfer = 0;
	operation->block = NULL;
	return operation;
}

struct ofi_operation *ofi_operation_create(struct ofi_endpoint *endpoint, size_t length)
{
	struct ofi_operation *operation = allocate_send(endpoint, length);

	if (operation)
		operation->iov[0] = (struct iovec){ operation->small, length };
	return operation;
}

static bool should_offer(const struct ofi_peer *peer, const struct ofi_operation *operation)
{
	size_t length = operation->request.length;

	if (rdmux_unlikely(operation->report.flags & FI_MATCH_COMPLETE))
		return !operation->reported;
	if (length <= OFI_INJECT_MAX || operation->reported)
		return false;
	return peer->throttled || (length > OFI_COPY_MAX && (length > EAGER_MAX_WITHOUT_CMA ||
							     rdmux_channel_has_cma(&peer->bulk)));
}

static void start(struct ofi_peer *peer, struct ofi_operation *operation, bool engine_locked)
{
	if (operation->request.operation == RDMUX_SEND && should_offer(peer, operation))
		ofi_transfer_offer(peer, operation, engine_locked);
	else
		ofi_operation_post(peer, operation);
}

/* The channel can fence an operation from all that went before it, except transfers. */
static bool may_start(const struct ofi_peer *peer, uint64_t flags)
{
	return peer->state == OFI_PEER_UP && !(flags & FI_FENCE && peer->offers);
}

static struct ofi_operation *first_held(const struct ofi_peer *peer)
{
	if (rdmux_list_empty(&peer->held))
		return NULL;
	return rdmux_container_of(peer->held.next, struct ofi_operation, node);
}

static void stop_holding(struct ofi_peer *peer, struct ofi_operation *operation)
{
	rdmux_list_remove(&operation->node);
	peer->queued--;
}

void ofi_transmit_resume(struct ofi_peer *peer)
{
	for (struct ofi_operation *operation;
	     (operation = first_held(peer)) && may_start(peer, operation->report.flags);) {
		stop_holding(peer, operation);
		start(peer, operation, true);
	}
}

void ofi_transmit_fail_held(struct ofi_peer *peer, const struct ofi_failure *failure)
{
	for (struct ofi_operation *operation; (operation = first_held(peer));) {
		stop_holding(peer, operation);
		ofi_operation_finish(peer, operation, failure);
	}
}

static struct ofi_operation *prepare(struct ofi_endpoint *endpoint, const struct ofi_work *work)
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
		ofi_pool_put(&endpoint->operation_pool, operation);
		return NULL;
	}
	/* A datagram has been sent, whatever becomes of it. */
	if (datagram) {
		report_success(endpoint, &operation->report);
		operation->reported = true;
	}
	return operation;
}

static bool try_direct(struct ofi_peer *peer, const struct ofi_work *work)
{
	if (work->request.operation == RDMUX_SEND || work->request.flags ||
	    !rdmux_channel_try_direct(&peer->messages, &work->request))
		return false;
	report_success(peer->endpoint, &work->report);
	return true;
}

static int find_peer(struct ofi_endpoint *endpoint, fi_addr_t address, struct ofi_peer **peer)
{
	if (endpoint->type == FI_EP_MSG) {
		*peer = endpoint->connected;
		return (*peer)->state == OFI_PEER_ENDED ? -FI_ENOTCONN : 0;
	}

	uint64_t key = ofi_av_key(endpoint->av, address);

	if (rdmux_unlikely(!key))
		return -FI_EINVAL;
	*peer = ofi_datagram_peer(endpoint, address, key);
	return *peer ? 0 : -FI_ENOMEM;
}

/* Returns how many operations the peer has queued now, or an error. */
static int submit(struct ofi_endpoint *endpoint, const struct ofi_work *work, unsigned depth,
		  bool engine_locked)
{
	struct ofi_peer *peer;
	int err = find_peer(endpoint, work->address, &peer);

	if (err == -FI_EINVAL)
		rdmux_explain("the address %#" PRIx64 " is not in the endpoint's address vector",
			      work->address);
	if (err)
		return err;
	if (peer->queued >= depth)
		return -FI_EAGAIN;

	bool now = may_start(peer, work->report.flags) && rdmux_list_empty(&peer->held);

	if (now && try_direct(peer, work))
		return 0;

	struct ofi_operation *operation = prepare(endpoint, work);

	if (!operation)
		return -FI_ENOMEM;
	if (rdmux_likely(now)) {
		start(peer, operation, engine_locked);
	} else {
		rdmux_list_append(&peer->held, &operation->node);
		peer->queued++;
	}
	return (int)peer->queued;
}

static int check(const struct ofi_endpoint *endpoint, const struct ofi_work *work)
{
	size_t limit = work->report.flags & FI_INJECT && !reads(&work->request)
			       ? OFI_INJECT_MAX
			       : endpoint->message_max;

	if (!atomic_load_explicit(&endpoint->can_send, memory_order_acquire))
		return -FI_EOPBADSTATE;
	if (work->report.flags & UNSUPPORTED_FLAGS)
		return -FI_EBADFLAGS;
	if (endpoint->type == FI_EP_DGRAM && work->request.operation != RDMUX_SEND)
		return -FI_EOPNOTSUPP;
	return work->request.length > limit ? -FI_EMSGSIZE : 0;
}

OFI_HOT OFI_APART ssize_t ofi_transmit(struct ofi_endpoint *endpoint, const struct ofi_work *work)
{
	/* An offer that the peer can read publishes a region. */
	bool engine_locked =
		work->request.operation == RDMUX_SEND && work->request.length > OFI_COPY_MAX;
	int result = check(endpoint, work);

	if (result)
		return result;
	if (rdmux_unlikely(work->report.flags & FI_TRIGGER))
		return ofi_trigger_add(endpoint, work);
	if (engine_locked)
		rdmux_engine_lock();
	rdmux_lock(&endpoint->lock);
	result = submit(endpoint, work, OFI_QUEUE_DEPTH, engine_locked);
	rdmux_unlock(&endpoint->lock);
	if (engine_locked)
		rdmux_engine_unlock();
	if (result == -FI_EAGAIN || (result > 0 && result % PROGRESS_INTERVAL == 0))
		rdmux_progress();
	return RDMUX_MIN(result, 0);
}

/*
 * The copy is needed only if the message must wait or be sent again, so it is made after posting,
 * while the message is on its way.
 */
static bool send_at_once(struct ofi_peer *peer, const struct fi_msg_tagged *message,
			 const struct ofi_report *report)
{
	struct ofi_endpoint *endpoint = peer->endpoint;
	size_t length = message->msg_iov->iov_len;
	struct ofi_operation *operation = allocate_send(endpoint, length);
	bool has_data = report->flags & FI_REMOTE_CQ_DATA;

	if (rdmux_unlikely(!operation))
		return false;

	struct rdmux_request *request = &operation->request;
	uint8_t *copy = storage(endpoint, operation, length);

	if (rdmux_unlikely(!copy)) {
		ofi_pool_put(&endpoint->operation_pool, operation);
		return false;
	}
	request->marks =
		(report->kind & FI_TAGGED ? OFI_MARK_TAGGED : 0) | (has_data ? OFI_MARK_DATA : 0);
	request->tag = message->tag;
	request->data = has_data ? message->data : 0;
	operation->iov[0] = *message->msg_iov;
	operation->report.kind = report->kind;
	ofi_operation_post(peer, operation);
	/* Requests complete in order, so ours is still the channel's unless none is. */
	if (length && !rdmux_channel_idle(&peer->messages))
		operation->iov[0].iov_base = memcpy(copy, operation->iov[0].iov_base, length);
	report_success(endpoint, report);
	return true;
}

static bool is_short(const struct fi_msg_tagged *message, uint64_t flags)
{
	return rdmux_likely(message->iov_count == 1) && rdmux_likely(!(flags & NOT_AT_ONCE)) &&
	       rdmux_likely(message->msg_iov->iov_len <=
			    (flags & FI_INJECT ? OFI_INJECT_MAX : OFI_COPY_MAX));
}

static bool is_clear(const struct ofi_peer *peer, size_t length)
{
	return rdmux_likely(peer->state == OFI_PEER_UP) &&
	       rdmux_likely(peer->queued < OFI_QUEUE_DEPTH) &&
	       rdmux_likely(rdmux_list_empty(&peer->held)) &&
	       (rdmux_likely(!peer->throttled) || length <= OFI_INJECT_MAX);
}

bool ofi_transmit_short(struct ofi_endpoint *endpoint, const struct fi_msg_tagged *message,
			const struct ofi_report *report)
{
	if (!is_short(message, report->flags) ||
	    rdmux_unlikely(!atomic_load_explicit(&endpoint->can_send, memory_order_acquire)))
		return false;

	struct ofi_peer *peer;

	rdmux_lock(&endpoint->lock);

	bool sent = rdmux_likely(!find_peer(endpoint, message->addr, &peer)) &&
		    is_clear(peer, message->msg_iov->iov_len) &&
		    send_at_once(peer, message, report);
	bool behind = sent && peer->queued % PROGRESS_INTERVAL == 0;

	rdmux_unlock(&endpoint->lock);
	if (rdmux_unlikely(behind))
		rdmux_progress();
	return sent;
}

void ofi_transmit_triggered(struct ofi_endpoint *endpoint, const struct ofi_work *work)
{
	struct ofi_failure failure;

	rdmux_lock(&endpoint->lock);

	int result = submit(endpoint, work, UINT_MAX, true);

	if (result < 0)
		report_failure(endpoint, &work->report,
			       ofi_failure_from_text(&failure, -result, fi_strerror(-result)));
	rdmux_unlock(&endpoint->lock);
}
