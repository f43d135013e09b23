/* requester.c: takes a channel's requests in order, and sends each on the path that suits it. */
#include "engine/channel/state.h"
#include "engine/memory/atomic.h"
#include "engine/names/link.h"
#include "transport/shm/frames.h"
#include "util/iov.h"

/* Frames that a channel sends in one turn while others wait. */
#define TURN 4
/* Pieces that reads may have asked for. Their replies hold up the acknowledgements behind them. */
#define READ_CREDIT 16
/* With more in flight than this, an acknowledgement is sure to come and set off a flush. */
#define FLUSH_UP_TO 4
/* A request this long waits for those before it, so that it can go directly. */
#define WORTH_WAITING 4096
/* So does a short one, when this many in a row have not. */
#define MOST_DETOURS 8
/* A line takes as long to get from the peer's cache as this many short sends take to post. */
#define FRAMES_AHEAD 4

/* The part of a request that goes in one frame. */
struct piece {
	uint8_t operation, flags;
	uint32_t count;   /* bytes of the request */
	uint32_t payload; /* bytes in the frame */
	uint64_t offset, next;
	unsigned iov_count;
	const struct iovec *iov;
};

static uint8_t flags_of(const struct rdmux_channel *channel)
{
	return (channel->unreliable ? RDMUX_FRAME_UNRELIABLE : 0) |
	       (channel->hurried ? RDMUX_FRAME_HURRIED : 0);
}

static void cut_atomic(const struct rdmux_request *request, struct piece *piece, struct iovec *iov)
{
	struct rdmux_atomic_shape shape;
	bool known = rdmux_atomic_shape(request->atomic_op, request->atomic_type, &shape) &&
		     request->length <= RDMUX_ATOMIC_MAX;

	/* One that is not known goes without operands, for the responder to refuse. */
	piece->flags |= RDMUX_FRAME_WHOLE | (request->iov_count ? RDMUX_FRAME_FETCH : 0);
	piece->next = request->length;
	piece->count = known ? (uint32_t)request->length : 0;
	piece->payload = known ? piece->count * shape.operands : 0;
	*iov = (struct iovec){ (void *)request->operands, piece->payload };
	piece->iov = iov;
	piece->iov_count = piece->payload ? 1 : 0;
}

/* Steps over the bytes that the direct path has carried. */
static uint64_t past_direct(const struct rdmux_request *request, uint64_t offset)
{
	return offset == request->direct_start ? request->direct_end : offset;
}

static struct piece cut(const struct rdmux_channel *channel, const struct rdmux_request *request,
			struct iovec *iov)
{
	struct piece piece = { .operation = request->operation, .flags = flags_of(channel) };

	if (request->flags & RDMUX_NOTIFY)
		piece.flags |= RDMUX_FRAME_NOTIFY;
	if (request->operation == RDMUX_ATOMIC) {
		cut_atomic(request, &piece, iov);
		return piece;
	}
	piece.offset = past_direct(request, channel->offset);

	uint64_t limit =
		piece.offset < request->direct_start ? request->direct_start : request->length;

	piece.count = (uint32_t)RDMUX_MIN(limit - piece.offset, channel->link->conn->piece);
	piece.next = past_direct(request, piece.offset + piece.count);
	piece.flags |= (channel->offset ? 0 : RDMUX_FRAME_FIRST) |
		       (piece.next == request->length ? RDMUX_FRAME_LAST : 0);
	if (request->operation == RDMUX_READ)
		return piece;
	piece.payload = piece.count;
	piece.iov = request->iov;
	piece.iov_count = piece.count ? request->iov_count : 0;
	if (piece.count < request->length) {
		piece.iov = iov;
		piece.iov_count = rdmux_iov_slice(request->iov, request->iov_count, piece.offset,
						  piece.count, iov);
	}
	return piece;
}

static bool is_whole(const struct piece *piece)
{
	return (piece->flags & RDMUX_FRAME_WHOLE) == RDMUX_FRAME_WHOLE;
}

static void write_head(struct rdmux_frame *frame, size_t head, const struct rdmux_channel *channel,
		       const struct rdmux_request *request, const struct piece *piece)
{
	frame->type = piece->operation;
	frame->flags = piece->flags;
	frame->lane = is_whole(piece) || !channel->lane ? 0 : channel->lane - 1;
	frame->service = channel->service;
	frame->endpoint = channel->endpoint;
	frame->source = channel->source;
	frame->sequence = request->sequence;
	frame->mtu_shift = channel->mtu_shift;
	frame->reads = piece->operation >= RDMUX_READ ? request->reads : 0;
	frame->marks = request->marks;
	frame->token = request->token;
	frame->key = request->key;
	frame->data = request->data;
	if (head == RDMUX_HEAD_LONG) {
		bool atomic = piece->operation == RDMUX_ATOMIC;

		frame->address = piece->operation == RDMUX_SEND ? 0 : request->address;
		frame->length = request->length;
		frame->offset = piece->offset;
		frame->count = piece->count;
		frame->atomic_op = atomic ? request->atomic_op : 0;
		frame->atomic_type = atomic ? request->atomic_type : 0;
		frame->reserved = 0;
	}
	rdmux_frame_swap(frame, head);
}

static bool needs_lane(const struct piece *piece)
{
	return (piece->flags & RDMUX_FRAME_WHOLE) == RDMUX_FRAME_FIRST &&
	       (piece->operation == RDMUX_SEND ||
		(piece->operation == RDMUX_WRITE && piece->flags & RDMUX_FRAME_NOTIFY));
}

static bool has_credit(const struct rdmux_link *link, const struct piece *piece)
{
	const struct rdmux_outbound *out = &link->out;

	if (rdmux_frames_in_flight(out) >= RDMUX_WINDOW)
		return false;
	if (piece->operation == RDMUX_READ)
		return out->bytes_asked -
			       atomic_load_explicit(&out->bytes_answered, memory_order_relaxed) <
		       READ_CREDIT * link->conn->piece;
	return !needs_lane(piece) || out->lanes_busy != (1 << RDMUX_LANES) - 1;
}

/* The rest of this section holds the sending lock. */
static void begin_frame(struct rdmux_channel *channel, const struct rdmux_request *request,
			const struct piece *piece, uint8_t *room, size_t head)
{
	struct rdmux_outbound *out = &channel->link->out;
	struct rdmux_frame *frame = (struct rdmux_frame *)room;
	uint32_t number = atomic_load_explicit(&out->sent, memory_order_relaxed);
	uint16_t behind = channel->in_flight ? (uint16_t)(number - channel->last_frame) : 0;
	uint16_t ack = atomic_load_explicit(&out->ack, memory_order_relaxed);
	bool fetches = piece->operation == RDMUX_READ ||
		       (piece->operation == RDMUX_ATOMIC && piece->flags & RDMUX_FRAME_FETCH);

	out->frames[number % RDMUX_WINDOW] = (struct rdmux_sent){
		.channel = channel,
		.offset = piece->offset,
		.count = piece->count,
		.behind = behind,
		.last = piece->flags & RDMUX_FRAME_LAST,
		.fetches = fetches,
	};
	out->bytes_asked += fetches ? piece->count : 0;
	channel->last_frame = (uint16_t)number;
	channel->in_flight++;
	atomic_store_explicit(&out->ack_sent, ack, memory_order_relaxed);
	atomic_store_explicit(&out->one_sided, piece->operation != RDMUX_SEND,
			      memory_order_relaxed);
	if (!(request->flags & RDMUX_UNAWAITED) || channel->mixed)
		atomic_store_explicit(&out->awaited, number + 1, memory_order_relaxed);
	atomic_store_explicit(&out->sent, number + 1, memory_order_release);

	frame->ack = ack;
	frame->behind = behind;
	write_head(frame, head, channel, request, piece);
}

static void put_frame(struct rdmux_channel *channel, const struct rdmux_request *request,
		      const struct piece *piece, uint8_t *room, size_t head)
{
	struct rdmux_conn *conn = channel->link->conn;
	struct rdmux_outbound *out = &channel->link->out;
	struct rdmux_frame *frame = (struct rdmux_frame *)room;

	if (needs_lane(piece)) {
		channel->lane = __builtin_ffs(~out->lanes_busy);
		out->lanes_busy |= 1 << (channel->lane - 1);
	}
	begin_frame(channel, request, piece, room, head);
	if (rdmux_unlikely(request->notes.refusal)) {
		frame->flags |= RDMUX_FRAME_INJECTED;
		frame->reads = request->notes.refusal;
	}
	conn->ops->commit(conn, head, piece->iov, piece->iov_count);
	if (!is_whole(piece) && channel->lane && piece->flags & RDMUX_FRAME_LAST) {
		out->lanes_busy &= ~(1 << (channel->lane - 1));
		channel->lane = 0;
	}
}

static void join_queue(struct rdmux_channel *channel)
{
	struct rdmux_outbound *out = &channel->link->out;

	if (rdmux_list_empty(&channel->waiting))
		rdmux_list_append(&out->waiting, &channel->waiting);
	atomic_store_explicit(&out->backlog, true, memory_order_relaxed);
}

static void ask_for_review(struct rdmux_link *link, bool again)
{
	if (rdmux_unlikely(again || !link->out.reviewing)) {
		link->out.reviewing = true;
		rdmux_task_defer(&link->task);
	}
}

/* Sees to it that what was just sent or queued is not forgotten. */
static void follow_up(struct rdmux_link *link, bool sent)
{
	struct rdmux_conn *conn = link->conn;
	bool unflushed = conn->stream &&
			 (!sent || rdmux_frames_in_flight(&link->out) <= FLUSH_UP_TO) &&
			 (!conn->ops->flush(conn) || !sent);

	ask_for_review(link,
		       unflushed && atomic_load_explicit(&link->parked, memory_order_relaxed));
}

static bool send_piece(struct rdmux_channel *channel, struct rdmux_request *request,
		       struct piece piece, bool its_turn)
{
	struct rdmux_link *link = channel->link;
	size_t head = rdmux_frame_head(piece.operation, piece.flags);
	uint8_t *room = NULL;

	rdmux_lock(&link->out.lock);
	if ((its_turn || rdmux_list_empty(&link->out.waiting)) && has_credit(link, &piece)) {
		room = link->conn->ops->reserve(link->conn, head + piece.payload);
		if (rdmux_unlikely(!room))
			link->out.starved = true;
	}
	if (rdmux_likely(room))
		put_frame(channel, request, &piece, room, head);
	else
		join_queue(channel);
	follow_up(link, room);
	rdmux_unlock(&link->out.lock);
	if (!room)
		return false;
	channel->offset = piece.next;
	if (piece.flags & RDMUX_FRAME_LAST) {
		channel->offset = 0;
		channel->unsent = request->next;
	}
	return true;
}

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

	struct iovec iov[RDMUX_IOV_MAX];

	return send_piece(channel, request, cut(channel, request, iov), its_turn);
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

static bool is_clear_for(const struct rdmux_channel *channel, const struct rdmux_request *request)
{
	const struct rdmux_link *link = channel->link;

	return request->operation == RDMUX_SEND && !(request->flags & RDMUX_FENCE) &&
	       request->iov_count == 1 && link && !link->conn->stream &&
	       request->length < RDMUX_PAYLOAD_LONG && channel->state == RDMUX_CHANNEL_READY &&
	       !channel->unsent && !channel->refusals && !channel->pumping && !channel->unheard;
}

/* A frame that answers nothing is likely to be followed by more at once. */
static void look_ahead(struct rdmux_channel *channel, bool answering)
{
	struct rdmux_link *link = channel->link;
	uintptr_t next = rdmux_shm_line_ahead(link->conn, 0);

	atomic_store_explicit(&channel->next_frame, next, memory_order_relaxed);
	atomic_store_explicit(&link->out.next_answer, answering ? next : 0, memory_order_relaxed);
	if (!answering)
		rdmux_prefetch_to_write(rdmux_shm_line_ahead(link->conn, FRAMES_AHEAD));
}

/* The steps of send_piece, with constants for all that concerns other kinds of piece. */
bool rdmux_requester_send_at_once(struct rdmux_channel *channel, struct rdmux_request *request)
{
	if (!is_clear_for(channel, request))
		return false;

	struct rdmux_link *link = channel->link;
	const struct piece piece = {
		.operation = RDMUX_SEND,
		.flags = RDMUX_FRAME_WHOLE | flags_of(channel),
		.count = (uint32_t)request->length,
	};
	size_t length = RDMUX_HEAD_MEDIUM + piece.count;
	uint8_t *room = NULL;

	rdmux_lock(&link->out.lock);
	if (rdmux_likely(rdmux_list_empty(&link->out.waiting) && has_credit(link, &piece)))
		room = rdmux_shm_reserve(link->conn, length);
	if (rdmux_likely(room)) {
		bool answering = atomic_load_explicit(&link->out.ack_sent, memory_order_relaxed) !=
				 atomic_load_explicit(&link->out.ack, memory_order_relaxed);

		begin_frame(channel, request, &piece, room, RDMUX_HEAD_MEDIUM);
		rdmux_copy(room + RDMUX_HEAD_MEDIUM, request->iov->iov_base, piece.count);
		rdmux_shm_publish(link->conn, length);
		look_ahead(channel, answering);
		ask_for_review(link, false);
		channel->detours = 0;
	}
	rdmux_unlock(&link->out.lock);
	return room;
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
