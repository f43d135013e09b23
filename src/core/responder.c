/*
 * responder.c: judges a peer's request frames and carries them out. It is the only place where a
 * remote error is decided, and it consumes every frame, refusing it if it must.
 *
 * Trust: every field of a frame is checked here before it is used.
 */
#include <stdlib.h>

#include "debug/check/loan.h"
#include "debug/check/terms.h"
#include "debug/fault/strike.h"
#include "mem/atomic.h"
#include "net/link.h"

struct rdmux_claim rdmux_claim_of(const struct rdmux_frame *frame)
{
	return (struct rdmux_claim){
		.operation = frame->type,
		.service = frame->service,
		.mtu_shift = frame->mtu_shift,
		.reads = frame->reads,
		.alignment = 1,
		.token = frame->token,
		.address = frame->address,
		.length = frame->length,
	};
}

void rdmux_message_of(const struct rdmux_link *link, const struct rdmux_frame *frame,
		      struct rdmux_message *message)
{
	*message = (struct rdmux_message){
		.from = &link->address,
		.source = frame->source,
		.marks = frame->marks,
		.operation = frame->type,
		.notify = frame->flags & RDMUX_FRAME_NOTIFY,
		.token = frame->token,
		.key = frame->key,
		.data = frame->data,
		.address = frame->address,
		.length = frame->length,
	};
}

/* Does the endpoint hear of it, through accept() and deliver()? */
static bool is_offered(const struct rdmux_frame *frame)
{
	return frame->type == RDMUX_SEND ||
	       (frame->flags & RDMUX_FRAME_NOTIFY && frame->type != RDMUX_READ);
}

/* The bytes of the request that this frame is about. */
static uint64_t extent_of(const struct rdmux_inbound *in)
{
	if (in->frame.type == RDMUX_ATOMIC)
		return in->frame.length;
	return in->frame.type == RDMUX_READ ? in->frame.count : in->length;
}

static bool well_formed(const struct rdmux_link *link)
{
	const struct rdmux_inbound *in = &link->in;
	const struct rdmux_frame *frame = &in->frame;

	if (frame->behind > RDMUX_WINDOW || frame->lane >= RDMUX_LANES ||
	    frame->mtu_shift > RDMUX_LARGEST_MTU_SHIFT || in->reply_count == RDMUX_WINDOW ||
	    frame->offset > frame->length || extent_of(in) > frame->length - frame->offset)
		return false;
	if (frame->type == RDMUX_READ)
		return !in->length && frame->count <= link->conn->piece;
	return frame->type != RDMUX_ATOMIC || (rdmux_frame_is_whole(frame->flags) && in->payload);
}

/* NULL if its gate has been shut since. */
static struct rdmux_endpoint *endpoint_of(const struct rdmux_arrival *arrival)
{
	struct rdmux_endpoint *endpoint = rdmux_endpoint_find(arrival->endpoint);

	return endpoint && endpoint->opening == arrival->opening ? endpoint : NULL;
}

void rdmux_responder_abandon(struct rdmux_arrival *arrival)
{
	if (!arrival->accepted)
		return;
	arrival->accepted = false;

	struct rdmux_endpoint *endpoint = endpoint_of(arrival);

	if (endpoint && endpoint->ops->abandon)
		endpoint->ops->abandon(endpoint, arrival->landing.cookie);
}

static bool judge_atomic(struct rdmux_inbound *in, struct rdmux_claim *claim)
{
	const struct rdmux_frame *frame = &in->frame;
	struct rdmux_atomic_shape shape;

	if (!rdmux_atomic_shape(frame->atomic_op, frame->atomic_type, &shape) || !frame->length ||
	    frame->length > RDMUX_ATOMIC_MAX || frame->length % shape.size ||
	    in->length != frame->length * shape.operands)
		return rdmux_refuse(&in->verdict, RDMUX_REASON_UNSUPPORTED);
	claim->alignment = shape.alignment;
	return true;
}

static bool refuse_as_unmapped(struct rdmux_inbound *in)
{
	return rdmux_refuse(&in->verdict, RDMUX_REASON_UNMAPPED, in->frame.key,
			    in->frame.address + in->frame.offset);
}

/* Each piece is judged as the whole request, so that a bad one touches nothing. */
static bool find_bytes(struct rdmux_inbound *in, uint32_t domain, const struct rdmux_claim *claim)
{
	const struct rdmux_frame *frame = &in->frame;
	uint64_t address = frame->address + frame->offset;

	in->span = (struct iovec){ NULL, extent_of(in) };
	if (!frame->length)
		return true;
	in->arrival->message.region = rdmux_region_judge(domain, frame->key, claim, &in->verdict);
	if (!in->arrival->message.region)
		return false;
	in->arrival->domain = domain;
	if (rdmux_unlikely(in->arrival->message.region->sole_endpoint) &&
	    in->arrival->message.region->sole_endpoint != frame->endpoint)
		return rdmux_refuse(&in->verdict, RDMUX_REASON_WRONG_ENDPOINT, frame->key);

	enum rdmux_reach reach =
		rdmux_region_bytes(in->arrival->message.region, address, frame->type != RDMUX_READ,
				   &in->reached, &in->span);

	in->forced = reach == RDMUX_REACH_FORCED;
	if (reach == RDMUX_REACH_NONE)
		return refuse_as_unmapped(in);
	if ((uintptr_t)in->span.iov_base & (claim->alignment - 1u))
		return rdmux_refuse(&in->verdict, RDMUX_REASON_MISALIGNED,
				    (uintptr_t)in->span.iov_base, claim->alignment);
	if (frame->type == RDMUX_WRITE) {
		in->iov = &in->span;
		in->iov_count = !in->forced;
		in->offset = 0;
	}
	return true;
}

static _Atomic uint32_t *next_sequence(const struct rdmux_endpoint *endpoint)
{
	return &rdmux_own_table.sequences->of[endpoint->number].next;
}

static RDMUX_COLD bool takes_other_token(struct rdmux_inbound *in, struct rdmux_endpoint *endpoint)
{
	return in->verdict.reason == RDMUX_REASON_WRONG_TOKEN && endpoint->ops->other_token &&
	       endpoint->ops->other_token(endpoint, in->frame.token, &in->verdict);
}

/* @starting: no part of the request has been taken yet. */
static bool passes(struct rdmux_inbound *in, struct rdmux_endpoint *endpoint, bool starting)
{
	const struct rdmux_frame *frame = &in->frame;
	const struct rdmux_gate *gate = &endpoint->gate;
	struct rdmux_claim claim = rdmux_claim_of(frame);

	if (!rdmux_judge_sender(gate, &claim, &in->verdict) && !takes_other_token(in, endpoint))
		return false;
	if (rdmux_checking())
		rdmux_terms_check_frame(gate, frame);
	if (starting && gate->sequenced) {
		uint32_t next = atomic_load_explicit(next_sequence(endpoint), memory_order_relaxed);

		if (frame->sequence != next)
			return rdmux_refuse(&in->verdict, RDMUX_REASON_WRONG_SEQUENCE,
					    frame->sequence, next);
	}
	if (rdmux_hooked() || rdmux_unlikely(frame->flags & RDMUX_FRAME_INJECTED)) {
		enum rdmux_reason fault =
			rdmux_strike_frame(rdmux_container_of(in, struct rdmux_link, in), endpoint);

		if (fault)
			return rdmux_refuse(&in->verdict, fault);
	}
	if (frame->type == RDMUX_ATOMIC && !judge_atomic(in, &claim))
		return false;
	return rdmux_judge_request(gate, &claim, &in->verdict) &&
	       (frame->type == RDMUX_SEND || find_bytes(in, gate->domain, &claim));
}

static bool judge(struct rdmux_inbound *in, struct rdmux_endpoint *endpoint, bool starting)
{
	if (rdmux_likely(passes(in, endpoint, starting)))
		return true;
	rdmux_responder_abandon(in->arrival);
	if (endpoint->opening && endpoint->ops->refused)
		endpoint->ops->refused(endpoint, &in->arrival->message, &in->verdict);
	return false;
}

static void aim_at_landing(struct rdmux_inbound *in)
{
	if (in->frame.type != RDMUX_SEND)
		return;
	in->iov = in->arrival->landing.iov;
	in->iov_count = in->arrival->landing.iov_count;
	in->offset = in->frame.offset;
	if (rdmux_checking())
		rdmux_loans_excuse_slice(in->iov, in->iov_count, in->offset, in->length);
}

static bool offer(struct rdmux_inbound *in, struct rdmux_endpoint *endpoint)
{
	struct rdmux_arrival *arrival = in->arrival;

	arrival->revocations = atomic_load_explicit(&rdmux_revocations, memory_order_relaxed);
	arrival->landing.cookie = 0;
	arrival->landing.iov_count = 0;
	if (in->frame.type == RDMUX_SEND && in->length == in->frame.length)
		arrival->message.payload = in->payload;
	arrival->accepted =
		endpoint->ops->accept(endpoint, &arrival->message, &arrival->landing, &in->verdict);
	arrival->message.payload = NULL;
	if (arrival->accepted)
		aim_at_landing(in);
	return arrival->accepted;
}

/* A frame that depends on no earlier one: the first of a message, or any that is not offered. */
static bool admit(struct rdmux_link *link)
{
	struct rdmux_inbound *in = &link->in;
	const struct rdmux_frame *frame = &in->frame;
	struct rdmux_arrival *arrival = in->arrival;
	bool first = frame->flags & RDMUX_FRAME_FIRST;

	rdmux_responder_abandon(arrival);

	struct rdmux_endpoint *endpoint = rdmux_endpoint_find(frame->endpoint);

	if (!endpoint)
		return rdmux_refuse(&in->verdict, RDMUX_REASON_NO_ENDPOINT, frame->endpoint);
	rdmux_message_of(link, frame, &arrival->message);
	arrival->endpoint = frame->endpoint;
	arrival->opening = endpoint->opening;
	if (!judge(in, endpoint, first) || (is_offered(frame) && !offer(in, endpoint)))
		return false;
	if (first && endpoint->gate.sequenced)
		atomic_store_explicit(
			next_sequence(endpoint),
			rdmux_sequence_after(frame->sequence, frame->length, frame->mtu_shift),
			memory_order_relaxed);
	return true;
}

static RDMUX_COLD bool refuse_as_shut(struct rdmux_inbound *in)
{
	const struct rdmux_endpoint *endpoint = rdmux_endpoint_find(in->frame.endpoint);

	if (!endpoint)
		return rdmux_refuse(&in->verdict, RDMUX_REASON_NO_ENDPOINT, in->frame.endpoint);
	return rdmux_refuse(&in->verdict, RDMUX_REASON_CLOSED, endpoint->gate.state);
}

/* More of what was admitted earlier. The lock has been given up since, so all is checked again. */
static bool proceed(struct rdmux_inbound *in)
{
	struct rdmux_arrival *arrival = in->arrival;
	struct rdmux_endpoint *endpoint = endpoint_of(arrival);
	uint32_t revocations = atomic_load_explicit(&rdmux_revocations, memory_order_relaxed);

	if (!endpoint || (is_offered(&in->frame) && !arrival->accepted) ||
	    arrival->message.operation != in->frame.type || arrival->endpoint != in->frame.endpoint)
		return refuse_as_shut(in);
	if (in->frame.type != RDMUX_SEND)
		return judge(in, endpoint, false);
	if (arrival->revocations != revocations && endpoint->ops->verify &&
	    !endpoint->ops->verify(endpoint, arrival->landing.cookie)) {
		arrival->accepted = false;
		return rdmux_refuse(&in->verdict, RDMUX_REASON_BAD_RECEIVE);
	}
	arrival->revocations = revocations;
	aim_at_landing(in);
	return true;
}

static void decide(struct rdmux_inbound *in, bool landing)
{
	in->fate = landing ? RDMUX_FATE_LANDING : RDMUX_FATE_REFUSED;
	if (rdmux_unlikely(!landing)) {
		in->iov_count = 0;
		rdmux_responder_abandon(in->arrival);
	}
}

/* The request will never be finished, since its sender has withdrawn it. */
static RDMUX_COLD void drop(struct rdmux_inbound *in)
{
	in->fate = RDMUX_FATE_SKIPPED;
	in->iov_count = 0;
	rdmux_responder_abandon(in->arrival);
}

int rdmux_responder_begin(struct rdmux_link *link)
{
	struct rdmux_inbound *in = &link->in;
	const struct rdmux_frame *frame = &in->frame;
	bool in_lane = !rdmux_frame_is_whole(frame->flags) && is_offered(frame);

	if (rdmux_unlikely(!well_formed(link)))
		return -EPROTO;
	in->one_sided = !is_offered(frame);
	in->arrival = in_lane ? &in->lanes[frame->lane] : &in->whole;
	if (rdmux_unlikely(rdmux_late_is_withdrawn(in))) {
		drop(in);
		return 0;
	}
	if (frame->behind && in->refused[(uint16_t)(in->received - frame->behind) % RDMUX_WINDOW]) {
		in->fate = RDMUX_FATE_SKIPPED;
		return 0;
	}
	decide(in, in_lane && !(frame->flags & RDMUX_FRAME_FIRST) ? proceed(in) : admit(link));
	return 0;
}

void rdmux_responder_resume(struct rdmux_link *link)
{
	if (rdmux_late_is_withdrawn(&link->in))
		drop(&link->in);
	else if (link->in.fate == RDMUX_FATE_LANDING)
		decide(&link->in, proceed(&link->in));
}

void rdmux_responder_force(struct rdmux_inbound *in, uint32_t offset, const uint8_t *bytes,
			   size_t length)
{
	if (in->fate == RDMUX_FATE_LANDING && in->frame.type == RDMUX_WRITE &&
	    !rdmux_reach_write((uint8_t *)in->span.iov_base + offset, bytes, length))
		decide(in, refuse_as_unmapped(in));
}

/* No CPU can store to protected memory, so this is as atomic as it need be. */
static RDMUX_COLD bool apply_by_force(struct rdmux_inbound *in, uint8_t *old)
{
	const struct rdmux_frame *frame = &in->frame;
	_Alignas(max_align_t) uint8_t copy[RDMUX_ATOMIC_MAX];

	if (!rdmux_reach_read(copy, in->span.iov_base, frame->length))
		return refuse_as_unmapped(in);
	rdmux_atomic_apply(frame->atomic_op, frame->atomic_type, copy, frame->length, in->payload,
			   old);
	return rdmux_reach_write(in->span.iov_base, copy, frame->length) || refuse_as_unmapped(in);
}

static bool apply_atomic(struct rdmux_link *link)
{
	struct rdmux_inbound *in = &link->in;
	const struct rdmux_frame *frame = &in->frame;
	bool fetches = frame->flags & RDMUX_FRAME_FETCH;
	uint8_t old[RDMUX_ATOMIC_MAX], *large = NULL;

	if (fetches && frame->length > sizeof(in->replies[0].old) &&
	    !(large = malloc(frame->length)))
		return rdmux_refuse(&in->verdict, RDMUX_REASON_NO_MEMORY);
	if (rdmux_likely(!in->forced)) {
		rdmux_atomic_apply(frame->atomic_op, frame->atomic_type, in->span.iov_base,
				   frame->length, in->payload, old);
	} else if (!apply_by_force(in, old)) {
		free(large);
		return false;
	}
	if (fetches) {
		struct rdmux_reply *reply = rdmux_replies_add(link);

		reply->large = large;
		memcpy(large ? large : reply->old, old, frame->length);
	}
	return true;
}

/* True unless the frame is a datagram that is simply dropped. */
static RDMUX_COLD bool refuse(struct rdmux_link *link)
{
	struct rdmux_inbound *in = &link->in;
	uint8_t flags = in->frame.flags;

	if (flags & RDMUX_FRAME_UNRELIABLE &&
	    (in->verdict.reason != RDMUX_REASON_BUSY || flags & RDMUX_FRAME_HURRIED))
		return false;

	struct rdmux_reply *reply = rdmux_replies_add(link);

	reply->request.type = RDMUX_FRAME_REFUSAL;
	reply->request.flags = 0;
	reply->verdict = in->verdict;
	return true;
}

static void tell_endpoint(struct rdmux_arrival *arrival)
{
	struct rdmux_endpoint *endpoint = endpoint_of(arrival);
	const struct rdmux_message *message = &arrival->message;
	bool accepted = arrival->accepted;

	arrival->accepted = false;
	if (!endpoint)
		return;
	if (message->operation != RDMUX_SEND && endpoint->ops->accessed &&
	    (endpoint->gate.watched || (message->region && message->region->watched)))
		endpoint->ops->accessed(endpoint, message);
	if (accepted && endpoint->opening == arrival->opening)
		endpoint->ops->deliver(endpoint, message, arrival->landing.cookie);
}

void rdmux_responder_end(struct rdmux_link *link)
{
	struct rdmux_inbound *in = &link->in;
	const struct rdmux_frame *frame = &in->frame;

	if (in->fate == RDMUX_FATE_LANDING && frame->type == RDMUX_ATOMIC)
		decide(in, apply_atomic(link));
	if (in->fate == RDMUX_FATE_LANDING && frame->type == RDMUX_READ) {
		struct rdmux_reply *reply = rdmux_replies_add(link);

		reply->opening = in->arrival->opening;
		reply->domain = in->arrival->domain;
	}
	if (rdmux_hooked())
		rdmux_hook_taken(link);
	in->refused[in->received % RDMUX_WINDOW] =
		in->fate == RDMUX_FATE_SKIPPED || (in->fate == RDMUX_FATE_REFUSED && refuse(link));
	in->received++;
	/* Before the delivery, so that an answer which that sets off carries the acknowledgement.
	 */
	rdmux_replies_update_ack(link);
	if (in->fate != RDMUX_FATE_LANDING || frame->type == RDMUX_READ)
		return;
	rdmux_link_counter(link, frame->service)->bytes_received += extent_of(in);
	if (frame->flags & RDMUX_FRAME_LAST)
		tell_endpoint(in->arrival);
}
