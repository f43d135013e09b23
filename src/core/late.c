/*
 * late.c: requests that failed during an outage, and that TCP delivers when it ends.
 *
 * The connection cannot be reset to be rid of them, since other requests on it may have more
 * patience. So frames that come late are held, the sender is asked which requests it has given up,
 * and those are dropped. Its answer comes behind all of them.
 */
#include "net/link.h"

/* Such a peer had given nothing up, or it would have reset the connection: see tcp/socket.h. */
#define ENDED_IN_ORDER (-ESHUTDOWN)

void rdmux_late_answer(struct rdmux_link *link)
{
	struct rdmux_outbound *out = &link->out;
	uint8_t withdrawn[RDMUX_WINDOW / 8] = { 0 };

	rdmux_lock(&out->lock);
	for (uint32_t number = out->acked; number != out->sent; number++)
		if (!out->frames[number % RDMUX_WINDOW].channel)
			withdrawn[number % RDMUX_WINDOW / 8] |= 1 << number % 8;
	link->in.owes_answer =
		!rdmux_traffic_tell(link,
				    (struct rdmux_frame){ .type = RDMUX_FRAME_WITHDRAWN,
							  .behind = link->in.delay_asked_of_us },
				    (struct iovec){ withdrawn, sizeof(withdrawn) });
	rdmux_unlock(&out->lock);
}

/* A query is met twice if we are holding frames ourselves. */
static void note_query(struct rdmux_inbound *in, uint16_t delay)
{
	if ((int16_t)(delay - in->delay_asked_of_us) <= 0)
		return;
	in->delay_asked_of_us = delay;
	in->owes_answer = true;
}

int rdmux_late_take(struct rdmux_link *link)
{
	struct rdmux_inbound *in = &link->in;

	if (!link->conn->stream)
		return -EPROTO;
	if (in->frame.type == RDMUX_FRAME_QUERY)
		note_query(in, in->frame.behind);
	else if (in->frame.behind == in->delay_settled)
		in->withdrawing = false;
	return 0;
}

/* True for the answer that is awaited. */
static bool look_at(struct rdmux_link *link, struct rdmux_conn_frame raw)
{
	struct rdmux_inbound *in = &link->in;
	struct rdmux_frame frame;

	if (rdmux_frame_decode(raw.bytes, raw.length, &frame) < 0)
		return false;
	if (frame.type == RDMUX_FRAME_QUERY)
		note_query(in, frame.behind);
	if (frame.type != RDMUX_FRAME_WITHDRAWN || frame.behind != link->conn->delays ||
	    raw.length != RDMUX_HEAD_SHORT + sizeof(in->withdrawn))
		return false;
	memcpy(in->withdrawn, raw.bytes + RDMUX_HEAD_SHORT, sizeof(in->withdrawn));
	in->withdrawing = true;
	return true;
}

static void query(struct rdmux_link *link)
{
	const struct rdmux_frame frame = { .type = RDMUX_FRAME_QUERY,
					   .behind = link->conn->delays };

	rdmux_lock(&link->out.lock);
	if (rdmux_traffic_tell(link, frame, (struct iovec){ 0 }))
		link->in.delay_queried = frame.behind;
	rdmux_unlock(&link->out.lock);
}

int rdmux_late_settle(struct rdmux_link *link)
{
	struct rdmux_conn *conn = link->conn;
	struct rdmux_conn_frame raw;
	int err;

	while (!(err = conn->ops->look_ahead(conn, &raw)) && !look_at(link, raw))
		;
	if (err == -EAGAIN && link->in.delay_queried != conn->delays)
		query(link);
	if (err && err != ENDED_IN_ORDER)
		return err;
	link->in.delay_settled = conn->delays;
	conn->ops->go_on(conn);
	return 0;
}
