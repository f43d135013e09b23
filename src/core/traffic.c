/* traffic.c: takes a link's frames in, hands each to its side, and sends what is owed in return. */
#include "net/link.h"
#include "net/shm/frames.h"
#include "util/iov.h"

/* Few enough that a program gets to post more receives before it runs out. */
#define BATCH 64
/* Over a stream, how many requests may go unacknowledged while more keep coming. */
#define ACK_EVERY 64
/*
 * Reading the peer's note takes its cache line away. With few requests in flight an answer is
 * likely to bring the acknowledgement, so the note is left alone for this many polls.
 */
#define POLLS_BEFORE_NOTE 48
#define FEW_IN_FLIGHT 3
/* The same, while nobody waits for any of the requests. */
#define POLLS_BEFORE_UNAWAITED_NOTE 512
#define FEW_UNAWAITED 48
/* After this many polls without an answer the peer is taken not to be polling. */
#define POLLS_BEFORE_NUDGE 1024

void rdmux_traffic_start(struct rdmux_link *link)
{
	/* The large arrays need no contents, and stay untouched until they are used. */
	memset((uint8_t *)&link->out + sizeof(link->out.frames), 0,
	       sizeof(link->out) - sizeof(link->out.frames));
	memset(&link->in, 0, offsetof(struct rdmux_inbound, replies));
	rdmux_list_init(&link->out.waiting);
}

bool rdmux_traffic_tell(struct rdmux_link *link, struct rdmux_frame frame, struct iovec payload)
{
	uint16_t ack = atomic_load_explicit(&link->out.ack, memory_order_relaxed);
	uint8_t *room = link->conn->ops->reserve(link->conn, RDMUX_HEAD_SHORT + payload.iov_len);

	link->out.starved |= !room;
	if (!room)
		return false;
	frame.ack = ack;
	rdmux_frame_swap(&frame, RDMUX_HEAD_SHORT);
	memcpy(room, &frame, RDMUX_HEAD_SHORT);
	link->conn->ops->commit(link->conn, RDMUX_HEAD_SHORT, &payload, payload.iov_len ? 1 : 0);
	atomic_store_explicit(&link->out.ack_sent, ack, memory_order_relaxed);
	return true;
}

bool rdmux_traffic_signal(struct rdmux_link *link, uint8_t type, uint8_t lane)
{
	return rdmux_traffic_tell(link, (struct rdmux_frame){ .type = type, .lane = lane },
				  (struct iovec){ 0 });
}

static bool is_reply(uint8_t type)
{
	return type == RDMUX_FRAME_DATA || type == RDMUX_FRAME_REFUSAL;
}

static int take_signal(struct rdmux_link *link)
{
	const struct rdmux_frame *frame = &link->in.frame;

	if (frame->type == RDMUX_FRAME_QUERY || frame->type == RDMUX_FRAME_WITHDRAWN)
		return rdmux_late_take(link);
	if (link->in.length || frame->lane >= RDMUX_LANES)
		return -EPROTO;
	if (frame->type == RDMUX_FRAME_CANCEL)
		rdmux_responder_abandon(&link->in.lanes[frame->lane]);
	else if (frame->type == RDMUX_FRAME_PATIENCE)
		rdmux_review_hear_patience(link, frame->behind);
	else if (frame->type != RDMUX_FRAME_ACK)
		return -EPROTO;
	return 0;
}

/* Decides where the payload goes. */
static int begin(struct rdmux_link *link)
{
	const struct rdmux_frame *frame = &link->in.frame;

	if (rdmux_unlikely(link->state != RDMUX_LINK_UP)) {
		if (link->state != RDMUX_LINK_CALLING || frame->type != RDMUX_FRAME_WELCOME ||
		    link->in.length)
			return -EPROTO;
		rdmux_link_welcomed(link);
		return 0;
	}
	if (rdmux_answers_acknowledge(link, frame->ack) < 0)
		return -EPROTO;
	if (rdmux_frame_is_request(frame->type))
		return rdmux_responder_begin(link);
	return is_reply(frame->type) ? rdmux_answers_begin(link) : take_signal(link);
}

static void end(struct rdmux_link *link)
{
	if (rdmux_frame_is_request(link->in.frame.type))
		rdmux_responder_end(link);
	else if (is_reply(link->in.frame.type))
		rdmux_answers_end(link);
	link->conn->ops->consume(link->conn);
}

/* Reads on in a frame, straight into its buffers. */
static int pull(struct rdmux_link *link)
{
	static uint8_t nowhere[16384];
	struct rdmux_inbound *in = &link->in;

	while (in->done < in->length) {
		struct iovec iov[RDMUX_IOV_MAX];
		size_t left = in->length - in->done;
		unsigned count =
			rdmux_iov_slice(in->iov, in->iov_count, in->offset + in->done, left, iov);

		if (!count)
			iov[count++] = (struct iovec){ nowhere, RDMUX_MIN(left, sizeof(nowhere)) };

		ssize_t got = link->conn->ops->pull(link->conn, iov, count);

		if (got <= 0)
			return got ? (int)got : -EAGAIN;
		if (rdmux_unlikely(in->forced))
			rdmux_responder_force(in, in->done, nowhere, (size_t)got);
		in->done += (uint32_t)got;
		link->idle_polls = 0;
	}
	in->under_way = false;
	end(link);
	return 0;
}

static RDMUX_APART int resume_frame(struct rdmux_link *link)
{
	if (rdmux_frame_is_request(link->in.frame.type))
		rdmux_responder_resume(link);
	else
		rdmux_answers_aim(link);
	return pull(link);
}

/*
 * A program that waits for its send may post the receive for the answer only then. If the news
 * comes with the start of a long message, that stays in the ring for one poll, which may save a
 * copy.
 */
static bool pauses_for_receive(struct rdmux_link *link)
{
	const struct rdmux_frame *frame = &link->in.frame;

	return frame->type == RDMUX_SEND &&
	       (frame->flags & RDMUX_FRAME_WHOLE) == RDMUX_FRAME_FIRST && !link->conn->stream &&
	       link->state == RDMUX_LINK_UP && rdmux_frames_awaited(&link->out) &&
	       rdmux_answers_acknowledge(link, frame->ack) > 0;
}

static RDMUX_APART int take_any_frame(struct rdmux_link *link, struct rdmux_conn_frame raw)
{
	struct rdmux_inbound *in = &link->in;
	int head = rdmux_frame_decode(raw.bytes, raw.length, &in->frame);

	if (head < 0)
		return head;
	if (pauses_for_receive(link))
		return -EAGAIN;
	in->length = raw.length - (uint32_t)head;
	in->done = raw.present - (uint32_t)head;
	in->payload = raw.present == raw.length ? raw.bytes + head : NULL;
	in->iov_count = 0;
	in->offset = 0;
	in->forced = false;

	int err = begin(link);

	if (err)
		return err;
	rdmux_iov_scatter(in->iov, in->iov_count, in->offset, raw.bytes + head, in->done);
	if (rdmux_unlikely(in->forced))
		rdmux_responder_force(in, 0, raw.bytes + head, in->done);
	in->under_way = !in->payload;
	if (in->under_way)
		return pull(link);
	end(link);
	return 0;
}

/* @stream is a constant, so that each caller gets the calls of its own transport. */
static int take_frame(struct rdmux_link *link, bool stream)
{
	struct rdmux_conn *conn = link->conn;
	struct rdmux_conn_frame raw;

	if (stream && link->in.under_way)
		return resume_frame(link);

	int err = stream ? conn->ops->peek(conn, &raw) : rdmux_shm_peek(conn, &raw);

	if (err)
		return err;
	if (raw.present != raw.length || (stream && link->in.withdrawing) ||
	    !rdmux_short_send_take(link, raw.bytes, raw.length))
		return take_any_frame(link, raw);
	if (stream)
		conn->ops->consume(conn);
	else
		rdmux_shm_consume(conn);
	return 0;
}

/* The number of frames taken, or the error that ends the link. */
static int take_batch(struct rdmux_link *link, bool stream)
{
	int frames = 0;

	for (; frames < BATCH; frames++) {
		int err = take_frame(link, stream);

		if (err)
			return err == -EAGAIN ? frames : err;
		/* At once, so that a read sees what came before it and nothing after. */
		if (rdmux_unlikely(link->in.reply_count))
			rdmux_replies_send(link);
	}
	return frames;
}

/* A note may not overtake the replies sent before it, so it counts only if no frame waits. */
static RDMUX_APART int take_note(struct rdmux_link *link)
{
	struct rdmux_conn *conn = link->conn;
	uint16_t note = rdmux_shm_read_note(conn);
	struct rdmux_conn_frame raw;

	if (note == (uint16_t)atomic_load_explicit(&link->out.acked, memory_order_relaxed) ||
	    rdmux_shm_peek(conn, &raw) == 0)
		return 0;
	return rdmux_answers_acknowledge(link, note);
}

static bool note_is_due(const struct rdmux_link *link)
{
	uint32_t in_flight = rdmux_frames_in_flight(&link->out);

	if (!in_flight)
		return false;
	if (rdmux_frames_awaited(&link->out))
		return in_flight > FEW_IN_FLIGHT || link->idle_polls >= POLLS_BEFORE_NOTE;
	return in_flight > FEW_UNAWAITED || link->idle_polls >= POLLS_BEFORE_UNAWAITED_NOTE;
}

static RDMUX_APART int wait_for_answers(struct rdmux_link *link, bool thorough)
{
	uint32_t in_flight = rdmux_frames_in_flight(&link->out);
	uint32_t sent = atomic_load_explicit(&link->out.sent, memory_order_relaxed);
	bool few = in_flight <= FEW_IN_FLIGHT;

	if (rdmux_answers_take_put_off(link) < 0)
		return -EPROTO;
	if (!in_flight)
		return 0;
	if (sent != link->sent_seen) {
		link->sent_seen = sent;
		link->idle_polls = 0;
	}
	if (link->idle_polls == (few ? 1 : 4) * POLLS_BEFORE_NUDGE &&
	    atomic_load_explicit(&link->out.one_sided, memory_order_relaxed))
		rdmux_shm_nudge(link->conn);
	return thorough || note_is_due(link) ? take_note(link) : 0;
}

static uint16_t acks_owed(const struct rdmux_outbound *out)
{
	return atomic_load_explicit(&out->ack, memory_order_relaxed) -
	       atomic_load_explicit(&out->ack_sent, memory_order_relaxed);
}

/* Hold the sending lock. */
static bool flush_stream(struct rdmux_link *link, bool acknowledge)
{
	bool acknowledged = !acknowledge || !acks_owed(&link->out) ||
			    rdmux_traffic_signal(link, RDMUX_FRAME_ACK, 0);

	return link->conn->ops->flush(link->conn) && acknowledged;
}

static bool lock_and_flush(struct rdmux_link *link, bool acknowledge)
{
	rdmux_lock(&link->out.lock);

	bool flushed = flush_stream(link, acknowledge);

	rdmux_unlock(&link->out.lock);
	return flushed;
}

bool rdmux_traffic_flush(struct rdmux_link *link)
{
	return !link->conn->stream || lock_and_flush(link, true);
}

static bool catch_up(struct rdmux_link *link)
{
	bool worked = link->in.reply_count && rdmux_replies_send(link);

	link->in.reached.end = 0;
	if (atomic_load_explicit(&link->out.backlog, memory_order_relaxed))
		worked |= rdmux_requester_serve(link);
	return worked;
}

static RDMUX_APART RDMUX_FLAT int move_stream(struct rdmux_link *link, bool thorough)
{
	int err = rdmux_unlikely(link->conn->delays != link->in.delay_settled)
			  ? rdmux_late_settle(link)
			  : 0;
	int frames = !err ? take_batch(link, true) : err == -EAGAIN ? 0 : err;

	if (frames < 0)
		return frames;
	if (rdmux_unlikely(link->in.owes_answer))
		rdmux_late_answer(link);

	bool worked = catch_up(link);

	/*
	 * After a frame the program may well answer, and its frame acknowledges for nothing. After
	 * a one-sided one the helper wakes too, so the first empty poll may not be the program's.
	 */
	bool unanswered = !frames && (!link->in.one_sided || link->idle_polls >= 2);

	lock_and_flush(link, unanswered || thorough || acks_owed(&link->out) >= ACK_EVERY);
	return frames || worked;
}

/* A program that answered the last message may answer this one, by when it has the line. */
static void expect_answer(struct rdmux_link *link)
{
	uintptr_t line = atomic_load_explicit(&link->out.next_answer, memory_order_relaxed);

	if (!line)
		return;
	rdmux_prefetch_to_write(line);
	atomic_store_explicit(&link->out.next_answer, 0, memory_order_relaxed);
}

static RDMUX_APART RDMUX_FLAT int move_shared(struct rdmux_link *link, bool thorough)
{
	int frames = take_batch(link, false);

	if (rdmux_unlikely(frames < 0)) {
		/* Its last word. */
		if (frames != -EPROTO && rdmux_answers_take_put_off(link) >= 0)
			take_note(link);
		return frames;
	}

	int noted = frames ? 0 : wait_for_answers(link, thorough);

	if (rdmux_unlikely(noted < 0))
		return noted;

	bool worked = catch_up(link);
	uint16_t ack = atomic_load_explicit(&link->out.ack, memory_order_relaxed);

	if (frames || ack != link->in.noted) {
		link->in.noted = ack;
		rdmux_shm_post_note(link->conn, ack);
	}
	if (frames)
		expect_answer(link);
	return frames || noted || worked;
}

/* The usual empty poll of a link within the host: no frame, and no answer worth looking for yet. */
static bool has_nothing_to_do(const struct rdmux_link *link)
{
	return rdmux_shm_is_quiet(link->conn) && !link->in.reply_count && !link->in.put_off &&
	       !atomic_load_explicit(&link->out.backlog, memory_order_relaxed) &&
	       !note_is_due(link);
}

int rdmux_traffic_move(struct rdmux_link *link, bool thorough)
{
	if (link->conn->stream)
		return move_stream(link, thorough);
	return !thorough && has_nothing_to_do(link) ? 0 : move_shared(link, thorough);
}

bool rdmux_traffic_park(struct rdmux_link *link)
{
	struct rdmux_conn *conn = link->conn;
	bool done;

	if (conn->stream) {
		/* Under the lock, so that a posting thread either is flushed or sees the flag. */
		rdmux_lock(&link->out.lock);
		atomic_store_explicit(&link->parked, true, memory_order_relaxed);
		done = !(flush_stream(link, true) && link->out.starved);
		link->out.starved &= done;
		rdmux_unlock(&link->out.lock);
	} else {
		done = take_note(link) == 0;
	}
	done = done && conn->ops->park(conn);
	atomic_store_explicit(&link->parked, done, memory_order_relaxed);
	return done;
}
