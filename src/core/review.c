/*
 * review.c: time-outs of a link. A responder that is slow or stopped is never failed, so these
 * are only: a host that does not answer, a stranger who does not prove itself, and datagrams,
 * which no adapter would hold up.
 */
#include "core/state.h"
#include "net/link.h"

#define REVIEW_INTERVAL (50 * RDMUX_MILLISECOND)
/* No request fails for silence sooner than this, however short its own time-out. */
#define SILENCE_FLOOR (5 * RDMUX_SECOND)
#define STRANGER_PATIENCE (10 * RDMUX_SECOND)

#define MINUTE (60 * RDMUX_SECOND)
/* A silent link ends after this long, unless a request at either end would wait for longer. */
#define LINK_PATIENCE (2 * MINUTE)

static bool has_waited_enough(struct rdmux_channel *channel, uint64_t stall, uint64_t silence)
{
	uint64_t now = rdmux_now();

	if (!channel->head || channel->state != RDMUX_CHANNEL_READY || channel->steadfast) {
		channel->waiting_since = 0;
		return false;
	}
	if (channel->unreliable)
		return stall >= RDMUX_DATAGRAM_GRACE;
	/* Silence from before its request does not count: the host may be back already. */
	if (!channel->waiting_since)
		channel->waiting_since = now;
	if (RDMUX_MIN(silence, now - channel->waiting_since) <
	    RDMUX_MAX(SILENCE_FLOOR, channel->patience))
		return false;
	channel->waiting_since = 0;
	return true;
}

/* The link itself stays: the peer's own requests may have more patience. */
static void fail_impatient_channels(struct rdmux_link *link, uint64_t stall, uint64_t silence)
{
	struct rdmux_verdict verdict = { RDMUX_REASON_LINK_SILENT,
					 { silence / RDMUX_MILLISECOND } };
	struct rdmux_list unseen = RDMUX_LIST_INIT(unseen);

	rdmux_list_splice(&unseen, &link->channels);
	while (!rdmux_list_empty(&unseen)) {
		struct rdmux_channel *channel =
			rdmux_container_of(unseen.next, struct rdmux_channel, member);
		struct rdmux_lock *lock = channel->lock;

		rdmux_lock(lock);
		rdmux_list_remove(&channel->member);
		rdmux_list_append(&link->channels, &channel->member);
		if (has_waited_enough(channel, stall, silence)) {
			channel->unheard = channel->unreliable;
			channel->unheard_at = link->acked_at_review;
			rdmux_channel_fail_all(channel, &verdict);
		}
		rdmux_unlock(lock);
	}
}

/* If not, the next request to be sent asks for reviews again. */
static bool is_outstanding(struct rdmux_link *link)
{
	struct rdmux_outbound *out = &link->out;

	if (link->state != RDMUX_LINK_UP)
		return link->state != RDMUX_LINK_SPARE;
	rdmux_lock(&out->lock);
	out->reviewing = rdmux_frames_in_flight(out) || !rdmux_list_empty(&out->waiting);

	bool outstanding = out->reviewing;

	rdmux_unlock(&out->lock);
	return outstanding;
}

static void review(struct rdmux_timer *timer)
{
	struct rdmux_link *link = rdmux_container_of(timer, struct rdmux_link, review);
	struct rdmux_conn *conn = link->conn;
	uint32_t acked = atomic_load_explicit(&link->out.acked, memory_order_relaxed);
	uint64_t now = rdmux_now();

	if (!is_outstanding(link))
		return;
	rdmux_timer_start(timer, REVIEW_INTERVAL);
	if (acked != link->acked_at_review) {
		link->acked_at_review = acked;
		link->stalled_since = now;
	}

	uint64_t stall = now - link->stalled_since;

	if (stall >= RDMUX_DATAGRAM_GRACE)
		fail_impatient_channels(
			link, stall,
			conn->ops->silence ? RDMUX_MIN(conn->ops->silence(conn), stall) : 0);
	if (link->state != RDMUX_LINK_GREETING)
		return;
	if (conn->stream && !link->dialed && stall >= STRANGER_PATIENCE)
		rdmux_link_break(link, -ETIMEDOUT);
	else if (!conn->events)
		rdmux_link_greet(link);
}

static uint64_t from_minutes(uint16_t minutes)
{
	return minutes == UINT16_MAX ? RDMUX_FOREVER : minutes * MINUTE;
}

void rdmux_review_tell_patience(struct rdmux_link *link, uint64_t patience)
{
	const struct rdmux_frame frame = {
		.type = RDMUX_FRAME_PATIENCE,
		.behind = (uint16_t)RDMUX_MIN(patience / MINUTE + 1, UINT16_MAX),
	};

	if (rdmux_traffic_tell(link, frame, (struct iovec){ 0 }))
		link->out.patience = from_minutes(frame.behind);
}

void rdmux_review_hear_patience(struct rdmux_link *link, uint16_t minutes)
{
	link->in.patience = from_minutes(minutes);
}

void rdmux_review_silence(struct rdmux_link *link)
{
	uint64_t silence = link->conn->ops->silence(link->conn);

	rdmux_lock(&link->out.lock);

	uint64_t patience = RDMUX_MAX(link->out.patience, link->in.patience);

	rdmux_unlock(&link->out.lock);
	if (silence > patience)
		rdmux_link_break(link, -ETIMEDOUT);
}

void rdmux_review_init(struct rdmux_link *link)
{
	link->out.patience = link->conn->stream ? LINK_PATIENCE : RDMUX_FOREVER;
	rdmux_timer_init(&link->review, review);
}

void rdmux_review_schedule(struct rdmux_link *link)
{
	if (!rdmux_list_empty(&link->review.node))
		return;
	link->stalled_since = rdmux_now();
	rdmux_timer_start(&link->review, REVIEW_INTERVAL);
}
