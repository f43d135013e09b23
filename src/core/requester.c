/* requester.c: takes a channel's requests in order, and sends each on the path that suits it. */
#include "core/state.h"
#include "net/link.h"

/* Frames that a channel sends in one turn while others wait. */
#define TURN 4
/* A request this long waits for those before it, so that it can go directly. */
#define WORTH_WAITING 4096
/* So does a short one, when this many in a row have not. */
#define MOST_DETOURS 8

bool rdmux_requester_verify(struct rdmux_channel *channel, struct rdmux_request *request)
{
	uint32_t revocations = atomic_load_explicit(&rdmux_revocations, memory_order_relaxed);

	if (rdmux_likely(request->revocations == revocations))
		return true;
	if (channel->ops->verify && !request->notes.is_copy &&
	    !channel->ops->verify(channel, request))
		return false;
	request->revocations = revocations;
	return true;
}

/* One send must not trap a busy channel on the message path for good. */
static bool should_wait_for_direct(struct rdmux_channel *channel,
				   const struct rdmux_request *request)
{
	if (!rdmux_direct_would_help(&channel->link->direct, channel, request))
		return false;
	if (request->length >= WORTH_WAITING || channel->detours >= MOST_DETOURS)
		return true;
	channel->detours++;
	return false;
}

/* For the oldest request, before any of it has been sent. */
static bool go_directly(struct rdmux_channel *channel, struct rdmux_request *request)
{
	struct rdmux_direct *direct = &channel->link->direct;

	if (request->direct_end || request->notes.refusal)
		return false;
	if (!rdmux_direct_whole(direct, channel, request, request->sequence)) {
		rdmux_direct_part(direct, channel, request);
		return false;
	}
	rdmux_channel_forgive(channel);
	rdmux_channel_finish(channel, NULL);
	return true;
}

/* Until a peer that has let the grace pass stirs again, datagrams to it are dropped at once. */
static RDMUX_COLD bool still_unheard(struct rdmux_channel *channel)
{
	const struct rdmux_link *link = channel->link;

	if (link)
		channel->unheard =
			rdmux_frames_in_flight(&link->out) &&
			channel->unheard_at ==
				atomic_load_explicit(&link->out.acked, memory_order_relaxed);
	return channel->unheard;
}

/* Takes the first unsent request one step further. False if it has to wait. */
static bool step(struct rdmux_channel *channel, bool its_turn)
{
	struct rdmux_request *request = channel->unsent;
	bool oldest = request == channel->head;

	if (rdmux_hooked()) {
		enum rdmux_hook_step hooked = rdmux_hook_start(channel, request);

		if (hooked != RDMUX_HOOK_GO)
			return hooked == RDMUX_HOOK_DONE;
	}
	if (rdmux_unlikely(request->operation == RDMUX_LOCAL ||
			   (channel->unheard && still_unheard(channel)))) {
		if (oldest)
			rdmux_channel_finish(channel, NULL);
		return oldest;
	}
	if (rdmux_unlikely(!channel->link)) {
		rdmux_task_defer(&channel->task);
		return false;
	}
	if (rdmux_unlikely(!rdmux_requester_verify(channel, request))) {
		if (oldest) {
			channel->verdict =
				(struct rdmux_verdict){ .reason = RDMUX_REASON_BUFFER_REVOKED };
			channel->state = RDMUX_CHANNEL_FAILING;
			rdmux_task_defer(&channel->task);
		}
		return false;
	}
	/* After a refusal one frame asks whether things have changed, and the others wait. */
	if (rdmux_unlikely(channel->refusals && channel->in_flight) ||
	    (!oldest && request->flags & RDMUX_FENCE))
		return false;
	if (request->operation == RDMUX_SEND) {
		channel->detours = 0;
	} else if (!channel->offset) {
		channel->mixed = true;
		if (oldest && go_directly(channel, request))
			return true;
		if (!oldest && should_wait_for_direct(channel, request))
			return false;
	}
	return rdmux_pieces_send_next(channel, its_turn);
}

static void await_answers(struct rdmux_outbound *out)
{
	rdmux_lock(&out->lock);
	atomic_store_explicit(&out->awaited, atomic_load_explicit(&out->sent, memory_order_relaxed),
			      memory_order_relaxed);
	rdmux_unlock(&out->lock);
}

/* In its turn a channel goes ahead of those that wait, for a few frames. */
static RDMUX_APART bool pump(struct rdmux_channel *channel, unsigned turn)
{
	unsigned steps = 0;

	if (channel->pumping)
		return false;
	channel->pumping = true;
	while (channel->unsent && channel->state == RDMUX_CHANNEL_READY &&
	       step(channel, steps < turn))
		steps++;
	channel->pumping = false;
	if (channel->unsent && channel->in_flight)
		await_answers(&channel->link->out);
	return steps;
}

void rdmux_requester_pump(struct rdmux_channel *channel)
{
	pump(channel, 0);
}

void rdmux_requester_rewind(struct rdmux_channel *channel)
{
	struct rdmux_link *link = channel->link;

	if (link) {
		struct rdmux_outbound *out = &link->out;

		rdmux_lock(&out->lock);
		for (uint16_t number = channel->last_frame; channel->in_flight;
		     channel->in_flight--) {
			struct rdmux_sent *sent = &out->frames[number % RDMUX_WINDOW];

			sent->channel = NULL;
			number -= sent->behind;
		}
		rdmux_list_remove(&channel->waiting);
		if (channel->lane) {
			out->lanes_cancelled |= 1 << (channel->lane - 1);
			atomic_store_explicit(&out->backlog, true, memory_order_relaxed);
			rdmux_task_defer(&link->task);
		}
		rdmux_unlock(&out->lock);
	}
	channel->in_flight = 0;
	channel->lane = 0;
	channel->offset = 0;
	channel->spoiled = false;
	channel->unsent = channel->head;
}

static void cancel_lanes(struct rdmux_link *link)
{
	struct rdmux_outbound *out = &link->out;

	for (uint8_t lane = 0; lane < RDMUX_LANES; lane++) {
		if (out->lanes_cancelled & 1 << lane &&
		    rdmux_traffic_signal(link, RDMUX_FRAME_CANCEL, lane)) {
			out->lanes_cancelled &= ~(1 << lane);
			out->lanes_busy &= ~(1 << lane);
		}
	}
}

/* Called and returns with the sending lock held. */
static bool give_turn(struct rdmux_outbound *out, struct rdmux_channel *channel)
{
	struct rdmux_lock *lock = channel->lock;

	rdmux_list_remove(&channel->waiting);
	rdmux_unlock(&out->lock);
	rdmux_lock(lock);

	bool moved = pump(channel, TURN);

	rdmux_unlock(lock);
	rdmux_lock(&out->lock);
	return moved;
}

RDMUX_APART bool rdmux_requester_serve(struct rdmux_link *link)
{
	struct rdmux_outbound *out = &link->out;
	struct rdmux_list round = RDMUX_LIST_INIT(round);
	bool worked = false, moved = true;

	rdmux_lock(&out->lock);
	out->starved = false;
	cancel_lanes(link);
	while (moved && !out->starved && !rdmux_list_empty(&out->waiting)) {
		/* Holds the queue's place, so that nobody takes it for empty during the round. */
		struct rdmux_list marker;

		moved = false;
		rdmux_list_splice(&round, &out->waiting);
		if (round.next != round.prev)
			rdmux_list_append(&out->waiting, &marker);
		else
			rdmux_list_init(&marker);
		while (!rdmux_list_empty(&round) && !out->starved &&
		       rdmux_frames_in_flight(out) < RDMUX_WINDOW)
			moved |= give_turn(
				out, rdmux_container_of(round.next, struct rdmux_channel, waiting));
		rdmux_list_remove(&marker);
		/* Those whose turn did not come stay ahead. */
		rdmux_list_splice(&round, &out->waiting);
		rdmux_list_splice(&out->waiting, &round);
		worked |= moved;
	}
	atomic_store_explicit(&out->backlog,
			      out->lanes_cancelled || !rdmux_list_empty(&out->waiting),
			      memory_order_relaxed);
	rdmux_unlock(&out->lock);
	return worked;
}
