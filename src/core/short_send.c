/*
 * short_send.c: the commonest frame, a whole send that its gate lets in, taken in one go and with
 * its head in registers. Whatever is unusual about one is found before anything has been done, and
 * is left to responder.c.
 */
#include "debug/hook.h"
#include "net/link.h"
#include "util/iov.h"

static bool is_usual(const struct rdmux_link *link, const struct rdmux_frame *frame)
{
	const struct rdmux_inbound *in = &link->in;

	if (frame->type != RDMUX_SEND ||
	    (frame->flags & (RDMUX_FRAME_WHOLE | RDMUX_FRAME_INJECTED)) != RDMUX_FRAME_WHOLE ||
	    frame->mtu_shift > RDMUX_LARGEST_MTU_SHIFT || frame->behind > RDMUX_WINDOW ||
	    link->state != RDMUX_LINK_UP || in->reply_count || rdmux_hooked())
		return false;
	return !frame->behind ||
	       !in->refused[(uint16_t)(in->received - frame->behind) % RDMUX_WINDOW];
}

/* @sequence is the endpoint's, or NULL. */
static bool passes(const struct rdmux_gate *gate, const struct rdmux_frame *frame,
		   const _Atomic uint32_t *sequence)
{
	struct rdmux_claim claim = rdmux_claim_of(frame);
	struct rdmux_verdict unused;

	claim.operation = RDMUX_SEND;
	return rdmux_judge_sender(gate, &claim, &unused) &&
	       rdmux_judge_request(gate, &claim, &unused) &&
	       (!sequence ||
		atomic_load_explicit(sequence, memory_order_relaxed) == frame->sequence);
}

static void land(const struct rdmux_landing *landing, const uint8_t *payload, size_t length)
{
	if (rdmux_likely(landing->iov[0].iov_len >= length))
		rdmux_copy_in_order(landing->iov[0].iov_base, payload, length);
	else
		rdmux_iov_scatter(landing->iov, landing->iov_count, 0, payload, length);
}

static RDMUX_COLD void pass_on_refusal(struct rdmux_link *link, uint8_t flags)
{
	link->in.frame.type = RDMUX_SEND;
	link->in.frame.flags = flags;
	link->in.fate = RDMUX_FATE_REFUSED;
	rdmux_responder_end(link);
}

static void carry_out(struct rdmux_link *link, struct rdmux_endpoint *endpoint,
		      const struct rdmux_frame *frame, const uint8_t *payload,
		      _Atomic uint32_t *sequence)
{
	struct rdmux_inbound *in = &link->in;
	struct rdmux_landing *landing = &in->whole.landing;
	uint64_t opening = endpoint->opening;
	struct rdmux_message message;

	rdmux_message_of(link, frame, &message);
	message.payload = payload;
	landing->cookie = 0;
	landing->iov_count = 0;
	in->one_sided = false;
	if (rdmux_unlikely(!endpoint->ops->accept(endpoint, &message, landing, &in->verdict))) {
		pass_on_refusal(link, frame->flags);
		return;
	}
	message.payload = NULL;
	if (landing->iov_count)
		land(landing, payload, frame->length);
	if (sequence)
		atomic_store_explicit(
			sequence,
			rdmux_sequence_after(frame->sequence, frame->length, frame->mtu_shift),
			memory_order_relaxed);
	in->refused[in->received++ % RDMUX_WINDOW] = false;
	atomic_store_explicit(&link->out.ack, in->received, memory_order_relaxed);
	rdmux_link_counter(link, frame->service)->bytes_received += frame->length;
	if (rdmux_likely(endpoint->opening == opening))
		endpoint->ops->deliver(endpoint, &message, landing->cookie);
}

bool rdmux_short_send_take(struct rdmux_link *link, const uint8_t *bytes, uint32_t length)
{
	struct rdmux_frame frame;

	if (length < RDMUX_HEAD_MEDIUM)
		return false;
	memcpy(&frame, bytes, RDMUX_HEAD_MEDIUM);
	/* From here on the compiler may not go back to the peer's memory for these. */
	__asm__ volatile("" ::: "memory");
	rdmux_frame_swap(&frame, RDMUX_HEAD_MEDIUM);
	frame.address = 0;
	frame.length = length - RDMUX_HEAD_MEDIUM;
	if (!is_usual(link, &frame) || !rdmux_answers_hear(link, frame.ack))
		return false;

	struct rdmux_endpoint *endpoint = rdmux_endpoint_find(frame.endpoint);

	if (rdmux_unlikely(!endpoint))
		return false;

	_Atomic uint32_t *sequence = endpoint->gate.sequenced
					     ? &rdmux_own_table.sequences->of[frame.endpoint].next
					     : NULL;

	if (rdmux_unlikely(!passes(&endpoint->gate, &frame, sequence)))
		return false;
	carry_out(link, endpoint, &frame, bytes + RDMUX_HEAD_MEDIUM, sequence);
	return true;
}
