/* pieces.c: cuts a request into frames, and puts them on the link. */
#include "core/state.h"
#include "mem/atomic.h"
#include "net/link.h"
#include "net/shm/frames.h"
#include "util/iov.h"

/* Pieces that reads may have asked for. Their replies hold up the acknowledgements behind them. */
#define READ_CREDIT 16
/* With more in flight than this, an acknowledgement is sure to come and set off a flush. */
#define FLUSH_UP_TO 4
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

static void write_head(struct rdmux_frame *frame, size_t head, const struct rdmux_channel *channel,
		       const struct rdmux_request *request, const struct piece *piece)
{
	frame->type = piece->operation;
	frame->flags = piece->flags;
	frame->lane = rdmux_frame_is_whole(piece->flags) || !channel->lane ? 0 : channel->lane - 1;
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

/* From here to follow_up, hold the sending lock. */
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
	if (!rdmux_frame_is_whole(piece->flags) && channel->lane &&
	    piece->flags & RDMUX_FRAME_LAST) {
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

bool rdmux_pieces_send_next(struct rdmux_channel *channel, bool its_turn)
{
	struct rdmux_request *request = channel->unsent;
	struct iovec iov[RDMUX_IOV_MAX];
	struct piece piece = cut(channel, request, iov);
	struct rdmux_link *link = channel->link;
	size_t head = rdmux_frame_head(piece.operation, piece.flags);
	uint8_t *room = NULL;

	rdmux_lock(&link->out.lock);
	if (rdmux_unlikely(channel->patience > link->out.patience))
		rdmux_review_tell_patience(link, channel->patience);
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

/* The steps of rdmux_pieces_send_next, with constants for what concerns other pieces. */
bool rdmux_pieces_send_at_once(struct rdmux_channel *channel, struct rdmux_request *request)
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
