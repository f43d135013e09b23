#include "ofi/data/rendezvous.h"

#include "util/clock.h"

/* Below this, asking the sender for its help takes longer than it saves. */
#define SHARED_COPY_MIN ((size_t)24 << 10)
#define WARM_KEYS 64
/* Between looks at a peer that is still copying for a rendezvous that has failed. */
#define COPY_INTERVAL RDMUX_MILLISECOND

static const struct ofi_failure no_memory = { FI_ENOMEM, .text = "this process ran out of memory" };
static const struct ofi_failure gone = {
	FI_ECONNRESET, .text = "the sender went away before a receive matched its message"
};

static uint64_t id_of(const struct ofi_rendezvous *rendezvous)
{
	return rendezvous->entry.key;
}

static struct ofi_rendezvous *find(struct ofi_peer *peer, uint64_t id)
{
	struct rdmux_hash_entry *entry = rdmux_hash_table_find(&peer->endpoint->rendezvous, id);

	return entry ? rdmux_container_of(entry, struct ofi_rendezvous, entry) : NULL;
}

static void look_again(struct rdmux_timer *timer);

static struct ofi_rendezvous *create(struct ofi_peer *peer)
{
	static _Atomic uint64_t serial;
	struct ofi_rendezvous *rendezvous = ofi_pool_get(&peer->endpoint->rendezvous_pool);

	if (!rendezvous)
		return NULL;
	rendezvous->remote_id = 0;
	rendezvous->copying = rendezvous->awaiting = rendezvous->published = false;
	rendezvous->failure.error = 0;
	rendezvous->send = NULL;
	rendezvous->receive = NULL;
	rendezvous->peer = peer;
	rdmux_timer_init(&rendezvous->timer, look_again);
	rdmux_list_append(&peer->rendezvous, &rendezvous->node);

	/* The id is also a key, whose lower half says where the engine's table has it. */
	uint64_t number = ++serial;

	rdmux_hash_table_add(&peer->endpoint->rendezvous, &rendezvous->entry,
			     number << 32 | number % WARM_KEYS << OFI_PEER_BITS | peer->number);
	return rendezvous;
}

static bool publish(struct ofi_rendezvous *rendezvous, uint8_t *start, size_t length,
		    uint32_t rights)
{
	rendezvous->region = (struct rdmux_region){
		.domain = rendezvous->peer->endpoint->domain->rendezvous.qpc.domain,
		.rights = rights,
		.key = id_of(rendezvous),
		.length = length,
		.start = start,
	};
	return rendezvous->published = !rdmux_region_publish(&rendezvous->region);
}

static void withdraw(struct ofi_rendezvous *rendezvous)
{
	if (rendezvous->published)
		rdmux_region_withdraw(&rendezvous->region);
	rdmux_timer_stop(&rendezvous->timer);
	rdmux_hash_table_remove(&rendezvous->peer->endpoint->rendezvous, &rendezvous->entry);
	rdmux_list_remove(&rendezvous->node);
}

static void note_failure(struct ofi_rendezvous *rendezvous, const struct ofi_failure *failure)
{
	if (failure && !rendezvous->failure.error)
		rendezvous->failure = *failure;
}

static void finish_if_over(struct ofi_rendezvous *rendezvous)
{
	struct ofi_peer *peer = rendezvous->peer;
	const struct ofi_failure *failure = rendezvous->failure.error ? &rendezvous->failure : NULL;
	bool sending = rendezvous->send;

	if (rendezvous->copying || rendezvous->awaiting)
		return;
	if (rdmux_unlikely(failure) && rendezvous->published) {
		rdmux_region_withdraw(&rendezvous->region);
		if (rdmux_region_in_use(&rendezvous->region)) {
			rdmux_timer_start(&rendezvous->timer, COPY_INTERVAL);
			return;
		}
	}
	withdraw(rendezvous);
	/* Some of a stream may have been written; the rest must not. */
	if (failure)
		rdmux_buffers_revoked();
	if (sending)
		ofi_operation_finish(peer, rendezvous->send, failure);
	else
		ofi_receive_complete(rendezvous->receive, &rendezvous->envelope, failure);
	ofi_pool_put(&peer->endpoint->rendezvous_pool, rendezvous);
	if (sending && !--peer->announced)
		ofi_transmit_resume(peer);
	ofi_peer_let_go(peer);
}

static void look_again(struct rdmux_timer *timer)
{
	struct ofi_rendezvous *rendezvous = rdmux_container_of(timer, struct ofi_rendezvous, timer);

	rdmux_guard(&rendezvous->peer->endpoint->lock);
	finish_if_over(rendezvous);
}

static void stop_awaiting(struct ofi_rendezvous *rendezvous, const struct ofi_failure *failure)
{
	if (!rendezvous || !rendezvous->awaiting)
		return;
	note_failure(rendezvous, failure);
	rendezvous->awaiting = false;
	finish_if_over(rendezvous);
}

static void tell(struct ofi_peer *peer, enum ofi_step step, uint64_t id, uint64_t data,
		 const struct ofi_span *span)
{
	if (peer->state != OFI_PEER_UP)
		return;

	const struct iovec payload = { (void *)span, span ? sizeof(*span) : 0 };
	const struct rdmux_request send = {
		RDMUX_SEND,     RDMUX_INTERNAL,  step,
		.iov_count = 1, .iov = &payload, .length = payload.iov_len,
		.tag = id,      .data = data
	};
	struct ofi_operation *operation = ofi_operation_create(peer->endpoint, &send, send.length);

	if (operation)
		rdmux_channel_post(&peer->steps, &operation->request);
	else
		ofi_peer_break(peer, &no_memory);
}

static void on_step_complete(struct rdmux_channel *channel, struct rdmux_request *request,
			     const struct rdmux_syndrome *syndrome)
{
	struct ofi_peer *peer = rdmux_container_of(channel, struct ofi_peer, steps);

	if (syndrome) {
		const struct ofi_failure failure = ofi_failure_from_syndrome(syndrome);

		ofi_peer_note_failure(peer, &failure);
	}
	ofi_operation_finish(peer, rdmux_container_of(request, struct ofi_operation, request),
			     NULL);
}

const struct rdmux_channel_ops ofi_step_channel_ops = { .complete = on_step_complete };

/* Moves @span of the buffers. The rendezvous may be over, and freed, when this returns. */
static void copy(struct ofi_rendezvous *rendezvous, enum rdmux_operation operation,
		 const struct iovec *iov, unsigned count, struct ofi_span span)
{
	count = rdmux_iov_slice(iov, count, span.offset, span.length, rendezvous->iov);
	rendezvous->request = (struct rdmux_request){
		.operation = operation,
		.flags = RDMUX_INTERNAL,
		.marks = operation == RDMUX_SEND ? OFI_STEP_BYTES : 0,
		.iov_count = (uint8_t)count,
		.iov = rendezvous->iov,
		.length = rdmux_iov_length(rendezvous->iov, count),
		.key = rendezvous->remote_id,
	};
	rendezvous->copying = true;
	rdmux_channel_post(&rendezvous->peer->bulk, &rendezvous->request);
}

static void on_copy_complete(struct rdmux_channel *channel, struct rdmux_request *request,
			     const struct rdmux_syndrome *syndrome)
{
	struct ofi_rendezvous *rendezvous =
		rdmux_container_of(request, struct ofi_rendezvous, request);
	struct ofi_failure failure;

	if (syndrome) {
		failure = ofi_failure_from_syndrome(syndrome);
		note_failure(rendezvous, &failure);
		ofi_peer_note_failure(rendezvous->peer, &failure);
	}
	if (syndrome || request->operation != RDMUX_SEND)
		tell(rendezvous->peer, OFI_STEP_DONE, rendezvous->remote_id,
		     syndrome ? (uint64_t)failure.error : 0, NULL);
	rendezvous->copying = false;
	finish_if_over(rendezvous);
}

const struct rdmux_channel_ops ofi_bulk_channel_ops = { .complete = on_copy_complete };

void ofi_rendezvous_announce(struct ofi_peer *peer, struct ofi_operation *send, bool engine_locked)
{
	const struct rdmux_request *message = &send->request;
	struct ofi_rts rts = { .length = message->length };
	struct ofi_operation *header = ofi_operation_create(peer->endpoint, message, 0);
	struct ofi_rendezvous *rendezvous = header ? create(peer) : NULL;

	if (!rendezvous) {
		if (header)
			ofi_operation_finish(peer, header, NULL);
		ofi_operation_finish(peer, send, &no_memory);
		return;
	}
	rendezvous->send = send;
	rendezvous->awaiting = true;
	peer->announced++;
	rts.rendezvous = header->rendezvous = id_of(rendezvous);
	rts.readable =
		engine_locked && message->iov_count == 1 && rdmux_channel_has_cma(&peer->bulk) &&
		publish(rendezvous, message->iov->iov_base, message->length, RDMUX_RIGHT_READ);
	header->request.marks |= OFI_MARK_RTS;
	header->request.iov_count = 1;
	header->request.length = sizeof(rts);
	header->iov[0] = (struct iovec){ memcpy(header->small, &rts, sizeof(rts)), sizeof(rts) };
	ofi_operation_post(peer, header);
}

void ofi_rendezvous_refused(struct ofi_peer *peer, uint64_t id, const struct ofi_failure *failure)
{
	stop_awaiting(find(peer, id), failure);
}

void ofi_rendezvous_fail_all(struct ofi_peer *peer, const struct ofi_failure *failure)
{
	rdmux_list_for_each(node, &peer->rendezvous)
		stop_awaiting(rdmux_container_of(node, struct ofi_rendezvous, node), failure);
}

static void ask(struct ofi_rendezvous *rendezvous, enum ofi_step step, struct ofi_span span)
{
	rendezvous->awaiting = true;
	tell(rendezvous->peer, step, rendezvous->remote_id, id_of(rendezvous), &span);
}

static void fetch(struct ofi_rendezvous *rendezvous, size_t length, bool readable)
{
	const struct ofi_receive *receive = rendezvous->receive;
	uint8_t *start = receive->iov[0].iov_base;
	/* The two must not write to one cache line. */
	size_t half = length / 2 - ((uintptr_t)start + length / 2) % RDMUX_CACHE_LINE;

	if (!readable || !rdmux_channel_has_cma(&rendezvous->peer->bulk)) {
		ask(rendezvous, OFI_STEP_STREAM, (struct ofi_span){ 0, length });
		return;
	}
	if (length >= SHARED_COPY_MIN && receive->iov_count == 1 &&
	    publish(rendezvous, start + half, length - half, RDMUX_RIGHT_WRITE)) {
		ask(rendezvous, OFI_STEP_WRITE, (struct ofi_span){ half, length - half });
		length = half;
	}
	copy(rendezvous, RDMUX_READ, receive->iov, receive->iov_count,
	     (struct ofi_span){ 0, length });
}

void ofi_rendezvous_fetch(const struct ofi_envelope *envelope, const uint8_t *payload,
			  struct ofi_receive *receive)
{
	struct ofi_peer *peer = envelope->peer;
	size_t length = receive ? RDMUX_MIN(envelope->length, receive->room) : 0;
	bool up = peer->state == OFI_PEER_UP;
	struct ofi_rts rts;

	memcpy(&rts, payload, sizeof(rts));
	rdmux_guard(&peer->endpoint->lock);

	struct ofi_rendezvous *rendezvous = length && up ? create(peer) : NULL;

	if (rendezvous) {
		rendezvous->remote_id = rts.rendezvous;
		rendezvous->receive = receive;
		rendezvous->envelope = *envelope;
		fetch(rendezvous, length, rts.readable);
	} else {
		tell(peer, OFI_STEP_DONE, rts.rendezvous, length ? FI_ENOMEM : 0, NULL);
		if (receive)
			ofi_receive_complete(receive, envelope,
					     !length ? NULL
					     : up    ? &no_memory
						     : &gone);
	}
}

void ofi_rendezvous_throttle(struct ofi_peer *peer, bool on)
{
	rdmux_guard(&peer->endpoint->lock);
	tell(peer, OFI_STEP_THROTTLE, peer->remote.number, on, NULL);
}

void ofi_rendezvous_withdraw_all(struct ofi_peer *peer, struct rdmux_list *list)
{
	rdmux_guard(&peer->endpoint->lock);
	rdmux_list_for_each(node, &peer->rendezvous) {
		struct ofi_rendezvous *rendezvous =
			rdmux_container_of(node, struct ofi_rendezvous, node);

		withdraw(rendezvous);
		rdmux_buffers_revoked();
		if (rendezvous->receive)
			ofi_receive_drop(peer->endpoint->receiver, rendezvous->receive);
		rdmux_list_append(list, node);
	}
}

void ofi_rendezvous_release_all(struct rdmux_list *list)
{
	rdmux_list_for_each(node, list) {
		struct ofi_rendezvous *rendezvous =
			rdmux_container_of(node, struct ofi_rendezvous, node);

		if (rendezvous->published)
			rdmux_region_release(&rendezvous->region);
	}
}

static void give(struct ofi_rendezvous *rendezvous, const struct rdmux_message *message)
{
	bool stream = message->marks == OFI_STEP_STREAM;
	struct ofi_span span;

	memcpy(&span, message->payload, sizeof(span));
	rendezvous->remote_id = message->data;
	/* The acknowledgement of a stream is all the word that will come. */
	rendezvous->awaiting = !stream;
	copy(rendezvous, stream ? RDMUX_SEND : RDMUX_WRITE, rendezvous->send->request.iov,
	     rendezvous->send->request.iov_count, span);
}

static void take_step(struct ofi_rendezvous *rendezvous, const struct rdmux_message *message,
		      struct rdmux_scatter_list *scatter)
{
	static const struct ofi_failure remote = {
		FI_EREMOTEIO, .text = "the peer could not do its part of the copy"
	};

	switch (message->marks) {
	case OFI_STEP_WRITE:
	case OFI_STEP_STREAM:
		if (rendezvous->send && !rendezvous->remote_id && !rendezvous->copying &&
		    message->length == sizeof(struct ofi_span) && message->payload)
			give(rendezvous, message);
		break;
	case OFI_STEP_BYTES:
		if (!rendezvous->receive)
			break;
		scatter->cookie = id_of(rendezvous);
		scatter->iov_count =
			rdmux_iov_slice(rendezvous->receive->iov, rendezvous->receive->iov_count, 0,
					message->length, scatter->iov);
		break;
	case OFI_STEP_DONE:
		stop_awaiting(rendezvous, message->data ? &remote : NULL);
		break;
	default:
		break;
	}
}

/* A step for a rendezvous that is no more is taken, and has no effect. */
static bool on_accept(struct rdmux_endpoint *target, const struct rdmux_message *message,
		      struct rdmux_scatter_list *scatter, struct rdmux_syndrome *refusal)
{
	struct ofi_peer *peer = ofi_peer_find((uint16_t)message->tag, message);

	scatter->cookie = 0;
	if (!peer || message->operation != RDMUX_SEND)
		return rdmux_refuse(refusal, RDMUX_REASON_NO_ENDPOINT, target->number);
	rdmux_guard(&peer->endpoint->lock);

	struct ofi_rendezvous *rendezvous = find(peer, message->tag);

	if (message->marks == OFI_STEP_THROTTLE)
		peer->throttled = message->data;
	else if (rendezvous && rendezvous->awaiting)
		take_step(rendezvous, message, scatter);
	return true;
}

static void on_deliver(struct rdmux_endpoint *target, const struct rdmux_message *message,
		       uintptr_t id)
{
	struct ofi_peer *peer = ofi_peers[(uint16_t)id];

	if (!peer)
		return;
	rdmux_guard(&peer->endpoint->lock);
	stop_awaiting(find(peer, id), NULL);
}

static bool on_verify(struct rdmux_endpoint *target, uintptr_t id)
{
	struct ofi_peer *peer = ofi_peers[(uint16_t)id];

	if (!peer)
		return !id;
	rdmux_guard(&peer->endpoint->lock);
	return find(peer, id);
}

const struct rdmux_endpoint_ops ofi_rendezvous_target_ops = {
	.internal = true,
	.accept = on_accept,
	.deliver = on_deliver,
	.verify = on_verify,
};
