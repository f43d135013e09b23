/* target.c: what the engine brings to an endpoint's target, and the messages that must wait. */
#include <assert.h>

#include "ofi/data/rendezvous.h"
#include "ofi/domain/mr.h"
#include "util/clock.h"

#define THROTTLE_ABOVE ((size_t)32 << 20)
#define RETRY_DELAY RDMUX_MILLISECOND

static const struct ofi_failure cut_short = {
	FI_ECONNRESET, .text = "the sender went away in the middle of the message"
};

static struct ofi_endpoint *endpoint_of(struct rdmux_endpoint *target)
{
	return rdmux_container_of(target, struct ofi_endpoint, target);
}

static struct ofi_peer *sender_of(struct rdmux_endpoint *target,
				  const struct rdmux_message *message)
{
	struct ofi_peer *peer = ofi_peer_find(message->source, message);

	return peer && peer->endpoint == endpoint_of(target) ? peer : NULL;
}

static size_t bytes_elsewhere(const struct ofi_envelope *envelope)
{
	bool inside = envelope->marks & OFI_MARK_RTS ||
		      envelope->length <= sizeof(((struct ofi_unexpected *)NULL)->small);

	return inside ? 0 : envelope->length;
}

static void set_throttle(struct ofi_peer *peer, bool on)
{
	rdmux_list_remove(&peer->throttling);
	if (on)
		rdmux_list_append(&peer->endpoint->receiver->throttled, &peer->throttling);
	ofi_rendezvous_throttle(peer, on);
}

static struct ofi_unexpected *unexpected_create(const struct ofi_envelope *envelope)
{
	struct ofi_peer *peer = envelope->peer;
	struct ofi_receiver *receiver = peer->endpoint->receiver;
	size_t size = bytes_elsewhere(envelope);
	/* Senders stop completing early once they are throttled, so few need the reserve. */
	size_t limit = OFI_UNEXPECTED_MAX * (envelope->marks & OFI_MARK_COMPLETED ? 2 : 1);
	struct ofi_unexpected *unexpected = size < limit && receiver->held + size < limit
						    ? ofi_pool_get(&receiver->unexpected_pool)
						    : NULL;

	if (!unexpected)
		return NULL;
	unexpected->bytes = size ? malloc(size) : unexpected->small;
	if (!unexpected->bytes) {
		ofi_pool_put(&receiver->unexpected_pool, unexpected);
		return NULL;
	}
	unexpected->envelope = *envelope;
	unexpected->broken = false;
	unexpected->match.tag = envelope->tag;
	unexpected->match.source = peer->key;
	ofi_matcher_add_unexpected(ofi_receiver_matcher(receiver, envelope->marks),
				   &unexpected->match);
	rdmux_list_append(&peer->unexpected, &unexpected->node);
	rdmux_status_step(&receiver->shown[RDMUX_STATUS_UNEXPECTED].entered);
	receiver->held += sizeof(*unexpected) + size;
	if (receiver->held > THROTTLE_ABOVE && rdmux_list_empty(&peer->throttling))
		set_throttle(peer, true);
	return unexpected;
}

static void unexpected_free(struct ofi_unexpected *unexpected)
{
	struct ofi_peer *peer = unexpected->envelope.peer;
	struct ofi_receiver *receiver = peer->endpoint->receiver;

	if (!rdmux_list_empty(&unexpected->match.order))
		ofi_matcher_remove_unexpected(
			ofi_receiver_matcher(receiver, unexpected->envelope.marks),
			&unexpected->match);
	rdmux_list_remove(&unexpected->node);
	rdmux_status_step(&receiver->shown[RDMUX_STATUS_UNEXPECTED].left);
	receiver->held -= sizeof(*unexpected) + bytes_elsewhere(&unexpected->envelope);
	if (unexpected->bytes != unexpected->small)
		free(unexpected->bytes);
	ofi_pool_put(&receiver->unexpected_pool, unexpected);
	if (receiver->held < THROTTLE_ABOVE / 2)
		rdmux_list_for_each(node, &receiver->throttled)
			set_throttle(rdmux_container_of(node, struct ofi_peer, throttling), false);
	ofi_peer_let_go(peer);
}

/* For a message that has all of its @payload, which may be an RTS. With no @receive it is
 * discarded. */
static void hand_over(const struct ofi_envelope *envelope, const uint8_t *payload,
		      struct ofi_receive *receive)
{
	if (envelope->marks & OFI_MARK_RTS) {
		ofi_rendezvous_fetch(envelope, payload, receive);
	} else if (receive) {
		if (rdmux_likely(receive->iov_count == 1))
			rdmux_copy_in_order(receive->iov[0].iov_base, payload,
					    RDMUX_MIN(envelope->length, receive->room));
		else
			rdmux_iov_scatter(receive->iov, receive->iov_count, 0, payload,
					  envelope->length);
		ofi_receive_complete(receive, envelope, NULL);
	}
}

void ofi_unexpected_consume(struct ofi_unexpected *unexpected, struct ofi_receive *receive)
{
	const struct ofi_envelope *envelope = &unexpected->envelope;
	struct ofi_reassembly *reassembly = &envelope->peer->reassembly;

	if (reassembly->unexpected == unexpected) {
		reassembly->receive = receive;
		reassembly->discarded = !receive;
		return;
	}
	if (receive && unexpected->broken)
		ofi_receive_complete(receive, envelope, &cut_short);
	else
		hand_over(envelope, unexpected->bytes, receive);
	unexpected_free(unexpected);
}

void ofi_receiver_forget(struct ofi_peer *peer)
{
	rdmux_list_remove(&peer->throttling);
	if (peer->reassembly.receive)
		ofi_receive_drop(peer->endpoint->receiver, peer->reassembly.receive);
	rdmux_list_for_each(node, &peer->unexpected)
		unexpected_free(rdmux_container_of(node, struct ofi_unexpected, node));
}

static void begin_reassembly(struct rdmux_scatter_list *scatter,
			     const struct ofi_envelope *envelope, struct ofi_receive *receive,
			     struct ofi_unexpected *unexpected)
{
	envelope->peer->reassembly =
		(struct ofi_reassembly){ receive, unexpected, .envelope = *envelope };
	scatter->cookie = envelope->peer->number;
	if (receive) {
		scatter->iov_count = receive->iov_count;
		memcpy(scatter->iov, receive->iov, receive->iov_count * sizeof(*receive->iov));
	} else {
		scatter->iov_count = 1;
		scatter->iov[0] = (struct iovec){ unexpected->bytes, envelope->length };
	}
}

static RDMUX_APART bool accept_unexpected(const struct ofi_envelope *envelope,
					  const struct rdmux_message *message,
					  struct rdmux_scatter_list *scatter,
					  struct rdmux_syndrome *refusal)
{
	struct ofi_unexpected *unexpected = unexpected_create(envelope);

	if (!unexpected)
		return envelope->peer->endpoint->type == FI_EP_DGRAM ||
		       rdmux_refuse(refusal, RDMUX_REASON_NO_RECEIVE, RETRY_DELAY);
	if (message->payload || !message->length)
		rdmux_copy_in_order(unexpected->bytes, message->payload, message->length);
	else
		begin_reassembly(scatter, envelope, NULL, unexpected);
	return true;
}

/* A message that is at hand is dealt with here, and needs no scatter list. */
static RDMUX_APART RDMUX_FLAT bool on_accept(struct rdmux_endpoint *target,
					     const struct rdmux_message *message,
					     struct rdmux_scatter_list *scatter,
					     struct rdmux_syndrome *refusal)
{
	if (message->operation != RDMUX_SEND)
		return true;

	struct ofi_receiver *receiver = endpoint_of(target)->receiver;
	struct ofi_matcher *matcher = ofi_receiver_matcher(receiver, message->marks);
	struct ofi_peer *peer = sender_of(target, message);
	struct ofi_envelope envelope = { peer, message->tag, message->data, message->length,
					 message->marks };
	struct ofi_rts rts;

	if (rdmux_unlikely(!peer || peer->reassembly.envelope.peer))
		return rdmux_refuse(refusal, RDMUX_REASON_NO_ENDPOINT, target->number);
	/* Until it is enabled, an endpoint may still be bound to a shared context. */
	if (rdmux_unlikely(!peer->endpoint->enabled))
		return rdmux_refuse(refusal, RDMUX_REASON_NO_RECEIVE, RETRY_DELAY);
	if (message->marks & OFI_MARK_RTS) {
		if (message->length != sizeof(rts) || !message->payload)
			return rdmux_refuse(refusal, RDMUX_REASON_UNSUPPORTED, 0);
		memcpy(&rts, message->payload, sizeof(rts));
		envelope.length = rts.length;
	}

	struct ofi_posted *posted = ofi_matcher_find_posted(matcher, message->tag, peer->key);

	if (!posted)
		return accept_unexpected(&envelope, message, scatter, refusal);

	struct ofi_receive *receive = ofi_receive_take(receiver, matcher, posted, envelope.length);

	if (rdmux_unlikely(!receive))
		return rdmux_refuse(refusal, RDMUX_REASON_NO_RECEIVE, RETRY_DELAY);
	if (message->payload || !message->length)
		hand_over(&envelope, message->payload, receive);
	else
		begin_reassembly(scatter, &envelope, receive, NULL);
	return true;
}

static RDMUX_FLAT bool on_receive(struct rdmux_endpoint *target,
				  const struct rdmux_message *message,
				  struct rdmux_syndrome *refusal)
{
	struct ofi_peer *peer = sender_of(target, message);

	assert(message->payload);
	if (rdmux_likely(!(message->marks & OFI_MARK_RTS) && peer &&
			 !peer->reassembly.envelope.peer && peer->endpoint->enabled &&
			 ofi_receive_at_once(peer, message)))
		return true;
	return on_accept(target, message, NULL, refusal);
}

static RDMUX_APART void end_reassembly(struct ofi_peer *peer, bool whole)
{
	struct ofi_reassembly reassembly = peer->reassembly;

	peer->reassembly = (struct ofi_reassembly){ 0 };
	if (!reassembly.unexpected) {
		ofi_receive_complete(reassembly.receive, &reassembly.envelope,
				     whole ? NULL : &cut_short);
	} else {
		/* The program may have peeked at a message that was cut short, so it stays. */
		reassembly.unexpected->broken = !whole;
		if (reassembly.receive || reassembly.discarded)
			ofi_unexpected_consume(reassembly.unexpected, reassembly.receive);
	}
	ofi_peer_let_go(peer);
}

static RDMUX_APART void report_remote_data(struct rdmux_endpoint *target,
					   const struct rdmux_message *message)
{
	struct ofi_cq *cq = endpoint_of(target)->rx.cq;
	struct ofi_peer *peer = sender_of(target, message);
	struct fi_cq_tagged_entry entry = {
		.flags = FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA |
			 (message->operation == RDMUX_ATOMIC ? FI_ATOMIC : FI_RMA),
		.len = message->length,
		.data = message->data,
	};

	if (cq)
		ofi_cq_add(cq, &entry, peer ? ofi_receive_source(peer) : FI_ADDR_NOTAVAIL);
}

static void on_deliver(struct rdmux_endpoint *target, const struct rdmux_message *message,
		       uintptr_t cookie)
{
	if (cookie)
		end_reassembly(ofi_peers[cookie], true);
	else if (message->operation != RDMUX_SEND)
		report_remote_data(target, message);
}

static void on_abandon(struct rdmux_endpoint *target, uintptr_t cookie)
{
	if (cookie)
		end_reassembly(ofi_peers[cookie], false);
}

static void on_access(struct rdmux_endpoint *target, const struct rdmux_message *message)
{
	bool reads = message->operation == RDMUX_READ || message->marks & OFI_MARK_FETCH;
	bool writes = message->operation != RDMUX_READ && !(message->marks & OFI_MARK_READ_ONLY);
	struct ofi_counter *counter =
		endpoint_of(target)
			->counters[reads ? OFI_COUNT_REMOTE_READ : OFI_COUNT_REMOTE_WRITE];

	if (counter && target->qpc.watched)
		ofi_counter_count(counter, true);
	if (writes && message->region && message->region->watched)
		ofi_counter_count(
			rdmux_container_of(message->region, struct ofi_mr, region)->writes, true);
}

const struct rdmux_endpoint_ops ofi_receive_target_ops = {
	.accept = on_accept,
	.deliver = on_deliver,
	.receive = on_receive,
	.abandon = on_abandon,
	.accessed = on_access,
};
