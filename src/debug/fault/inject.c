#include "debug/fault/inject.h"

#include "core/link.h"
#include "core/state.h"
#include "debug/fault/delay.h"
#include "debug/fault/outage.h"
#include "debug/trace/trace.h"
#include "util/fault_spec.h"

static enum rdmux_reason reason_for(enum rdmux_fault_status status)
{
	static const enum rdmux_reason reasons[] = {
		[RDMUX_STATUS_RETRY_EXCEEDED] = RDMUX_REASON_INJECTED_SILENCE,
		[RDMUX_STATUS_RNR_RETRY_EXCEEDED] = RDMUX_REASON_INJECTED_NOT_READY,
		[RDMUX_STATUS_REMOTE_ACCESS] = RDMUX_REASON_INJECTED_ACCESS,
		[RDMUX_STATUS_REMOTE_INVALID_REQUEST] = RDMUX_REASON_INJECTED_INVALID,
		[RDMUX_STATUS_REMOTE_OPERATION] = RDMUX_REASON_INJECTED_OPERATION,
	};

	return status < RDMUX_COUNT(reasons) ? reasons[status] : RDMUX_REASON_INJECTED_LOCAL;
}

/* Those that change the responder's state, so that it has to decide them. */
static bool is_remote(unsigned reason)
{
	return reason >= RDMUX_REASON_INJECTED_ACCESS && reason <= RDMUX_REASON_INJECTED_OPERATION;
}

/* The request never reaches the peer. That takes effect when all before it are done. */
static enum rdmux_hook_step stop(struct rdmux_channel *channel, struct rdmux_request *request,
				 const struct rdmux_syndrome *syndrome)
{
	enum rdmux_reason reason = syndrome->reason;

	if (request != channel->head)
		return RDMUX_HOOK_WAIT;
	if (reason == RDMUX_REASON_INJECTED_SILENCE || reason == RDMUX_REASON_CUT)
		rdmux_trace_sent(channel, request, "lost by an injected fault");
	if (channel->unreliable ? reason != RDMUX_REASON_INJECTED_LOCAL
				: request->flags & RDMUX_DATAGRAM) {
		rdmux_channel_finish(channel, NULL);
		return RDMUX_HOOK_DONE;
	}
	channel->syndrome = *syndrome;
	channel->state = RDMUX_CHANNEL_FAILING;
	rdmux_task_defer(&channel->task);
	return RDMUX_HOOK_WAIT;
}

enum rdmux_hook_step rdmux_inject_request(struct rdmux_channel *channel,
					  struct rdmux_request *request)
{
	struct rdmux_request_notes *notes = &request->notes;
	struct rdmux_syndrome syndrome = { 0 };

	if (rdmux_delay_stalls(channel, request))
		return RDMUX_HOOK_WAIT;
	if (notes->fault == RDMUX_FAULT_DROP)
		syndrome.reason = RDMUX_REASON_INJECTED_SILENCE;
	if (notes->fault == RDMUX_FAULT_STATUS)
		syndrome = (struct rdmux_syndrome){ reason_for(notes->status), { notes->status } };
	if (is_remote(syndrome.reason)) {
		notes->refusal = (uint8_t)syndrome.reason;
		syndrome.reason = RDMUX_REASON_NONE;
	}
	if (!syndrome.reason && !(request->flags & RDMUX_INTERNAL))
		syndrome.reason = rdmux_outage_between(rdmux_peer_of(channel));
	return syndrome.reason ? stop(channel, request, &syndrome) : RDMUX_HOOK_GO;
}

enum rdmux_reason rdmux_inject_packet(const struct rdmux_responder *responder,
				      const struct rdmux_intake *in)
{
	const struct rdmux_packet *packet = &in->packet;

	/* A reliable request that has begun cannot begin again, so it may finish. */
	if (rdmux_hooked_for(RDMUX_HOOK_FAULT) && !in->endpoint->ops->internal &&
	    (packet->flags & RDMUX_PACKET_FIRST || responder->unreliable)) {
		enum rdmux_reason outage = rdmux_outage_between(&responder->link->address);

		if (outage)
			return outage == RDMUX_REASON_CUT ? outage : RDMUX_REASON_PEER_PORT_DOWN;
	}
	return !packet->fault || is_remote(packet->fault) ? packet->fault
							  : RDMUX_REASON_UNSUPPORTED;
}
