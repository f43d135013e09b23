/* answers.c: acknowledgements, fetched data and refusals, as the requester takes them. */
#include "core/state.h"
#include "net/link.h"

#define MOST_PUT_OFF 32

static struct rdmux_sent *oldest_frame(struct rdmux_link *link)
{
	uint32_t acked = atomic_load_explicit(&link->out.acked, memory_order_relaxed);

	return &link->out.frames[acked % RDMUX_WINDOW];
}

static struct rdmux_sent retire_oldest_frame(struct rdmux_link *link)
{
	struct rdmux_outbound *out = &link->out;
	struct rdmux_sent sent = *oldest_frame(link);

	if (sent.fetches)
		atomic_fetch_add_explicit(&out->bytes_answered, sent.count, memory_order_relaxed);
	/* Release: we have read the record that a posting thread may now reuse. */
	atomic_store_explicit(&out->acked,
			      atomic_load_explicit(&out->acked, memory_order_relaxed) + 1,
			      memory_order_release);
	if (sent.channel)
		sent.channel->in_flight--;
	return sent;
}

/* Hold the channel's lock. */
static void succeed(struct rdmux_link *link)
{
	struct rdmux_sent sent = retire_oldest_frame(link);
	struct rdmux_channel *channel = sent.channel;
	struct rdmux_count *count = rdmux_link_counter(link, channel->service);
	bool spoiled = channel->spoiled;

	count->operations += sent.last;
	count->bytes_sent += channel->head->operation == RDMUX_READ ? 0 : sent.count;
	count->bytes_received += sent.fetches ? sent.count : 0;
	rdmux_channel_forgive(channel);
	if (!sent.last)
		return;
	channel->spoiled = false;
	if (rdmux_unlikely(spoiled)) {
		struct rdmux_verdict failure = channel->verdict;

		rdmux_channel_finish(channel, &failure);
	} else {
		rdmux_channel_finish(channel, NULL);
	}
}

/* Takes the next @count frames as done, locking a channel once for each run of its frames. */
static RDMUX_APART RDMUX_FLAT void succeed_many(struct rdmux_link *link, unsigned count)
{
	link->in.put_off -= RDMUX_MIN(link->in.put_off, count);
	while (count) {
		struct rdmux_channel *channel = oldest_frame(link)->channel;

		if (!channel) {
			retire_oldest_frame(link);
			count--;
			continue;
		}

		struct rdmux_lock *lock = channel->lock;

		rdmux_lock(lock);
		do
			succeed(link);
		while (--count && oldest_frame(link)->channel == channel);
		if (channel->unsent)
			rdmux_requester_pump(channel);
		rdmux_unlock(lock);
	}
}

int rdmux_answers_acknowledge(struct rdmux_link *link, uint16_t ack)
{
	int16_t news =
		(int16_t)(ack - atomic_load_explicit(&link->out.acked, memory_order_relaxed));

	/* A frame or a note may be a little behind what the other has told us. */
	if (news <= 0)
		return 0;
	if ((uint32_t)news > rdmux_frames_in_flight(&link->out))
		return -EPROTO;
	succeed_many(link, (unsigned)news);
	return 1;
}

bool rdmux_answers_hear(struct rdmux_link *link, uint16_t ack)
{
	uint16_t news = ack - atomic_load_explicit(&link->out.acked, memory_order_relaxed);

	if (link->conn->stream || rdmux_frames_awaited(&link->out) || news > MOST_PUT_OFF)
		return rdmux_answers_acknowledge(link, ack) >= 0;
	link->in.put_off = news;
	return true;
}

int rdmux_answers_take_put_off(struct rdmux_link *link)
{
	return rdmux_answers_acknowledge(
		link,
		atomic_load_explicit(&link->out.acked, memory_order_relaxed) + link->in.put_off);
}

static void spoil(struct rdmux_channel *channel, const struct rdmux_verdict *verdict)
{
	channel->spoiled = true;
	channel->verdict = *verdict;
}

void rdmux_answers_aim(struct rdmux_link *link)
{
	const struct rdmux_sent *sent = oldest_frame(link);
	struct rdmux_channel *channel = sent->channel;
	struct rdmux_inbound *in = &link->in;

	in->iov_count = 0;
	if (!channel || in->frame.type != RDMUX_FRAME_DATA)
		return;
	/* Under the engine lock the request cannot go away, so the copy needs no other. */
	rdmux_lock(channel->lock);
	if (rdmux_requester_verify(channel, channel->head)) {
		in->iov = channel->head->iov;
		in->iov_count = channel->head->iov_count;
		in->offset = sent->offset;
	} else {
		spoil(channel, &(struct rdmux_verdict){ .reason = RDMUX_REASON_BUFFER_REVOKED });
	}
	rdmux_unlock(channel->lock);
}

int rdmux_answers_begin(struct rdmux_link *link)
{
	const struct rdmux_frame *frame = &link->in.frame;
	const struct rdmux_sent *sent = oldest_frame(link);

	if (!rdmux_frames_in_flight(&link->out) ||
	    frame->ack != (uint16_t)atomic_load_explicit(&link->out.acked, memory_order_relaxed))
		return -EPROTO;
	if (frame->type == RDMUX_FRAME_DATA
		    ? !sent->fetches || link->in.length != sent->count
		    : link->in.length || !frame->sequence || frame->sequence >= RDMUX_REASONS)
		return -EPROTO;
	rdmux_answers_aim(link);
	return 0;
}

static RDMUX_COLD void take_refusal(struct rdmux_link *link, struct rdmux_channel *channel)
{
	const struct rdmux_frame *frame = &link->in.frame;
	struct rdmux_verdict verdict = { frame->sequence,
					 { frame->token, frame->key, frame->data } };
	struct rdmux_lock *lock = channel->lock;

	rdmux_lock(lock);
	if (frame->flags & RDMUX_FRAME_LATE) {
		spoil(channel, &verdict);
		succeed(link);
		rdmux_requester_pump(channel);
	} else {
		retire_oldest_frame(link);
		rdmux_channel_refused(channel, &verdict);
	}
	rdmux_unlock(lock);
}

void rdmux_answers_end(struct rdmux_link *link)
{
	struct rdmux_channel *channel = oldest_frame(link)->channel;

	if (channel && link->in.frame.type == RDMUX_FRAME_REFUSAL)
		take_refusal(link, channel);
	else
		succeed_many(link, 1);
}
