/*
 * replies.c: the responder's answers, queued in the order of the requests until there is room.
 * Each request has at most one, so the window bounds the queue. A read's bytes are taken only as
 * its reply is sent.
 */
#include <stdlib.h>

#include "net/link.h"

struct rdmux_reply *rdmux_replies_add(struct rdmux_link *link)
{
	struct rdmux_inbound *in = &link->in;
	struct rdmux_reply *reply =
		&in->replies[(in->first_reply + in->reply_count++) % RDMUX_WINDOW];

	reply->number = in->received;
	reply->request = in->frame;
	reply->large = NULL;
	return reply;
}

/* The acknowledgement never passes a reply that has yet to be sent. */
void rdmux_replies_update_ack(struct rdmux_link *link)
{
	const struct rdmux_inbound *in = &link->in;

	atomic_store_explicit(&link->out.ack,
			      in->reply_count ? in->replies[in->first_reply].number : in->received,
			      memory_order_relaxed);
}

static void drop_first(struct rdmux_inbound *in)
{
	free(in->replies[in->first_reply].large);
	/* An empty queue starts again at the front, so that most of it is never touched. */
	in->first_reply = --in->reply_count ? (in->first_reply + 1) % RDMUX_WINDOW : 0;
}

/* An endpoint that fails still answers the reads before the failure, as an adapter does. */
static const struct rdmux_endpoint *admitter_of(struct rdmux_reply *reply)
{
	const struct rdmux_endpoint *endpoint = rdmux_endpoint_find(reply->request.endpoint);

	if (!endpoint)
		reply->verdict = (struct rdmux_verdict){ RDMUX_REASON_NO_ENDPOINT,
							 { reply->request.endpoint } };
	else if (endpoint->opening != reply->opening && endpoint->gate.state != RDMUX_GATE_ERROR)
		reply->verdict =
			(struct rdmux_verdict){ RDMUX_REASON_CLOSED, { RDMUX_GATE_RESET } };
	else
		return endpoint;
	return NULL;
}

/* Protected bytes are copied out. The copy lasts until the next call. */
static bool reach_bytes(struct rdmux_link *link, const struct rdmux_region *region,
			uint64_t address, struct iovec *payload)
{
	static uint8_t copy[RDMUX_CONN_PIECE_MAX];
	enum rdmux_reach reach =
		rdmux_region_bytes(region, address, false, &link->in.reached, payload);
	const uint8_t *bytes = payload->iov_base;

	if (rdmux_likely(reach != RDMUX_REACH_FORCED))
		return reach == RDMUX_REACH_PLAIN;
	payload->iov_base = copy;
	return rdmux_reach_read(copy, bytes, payload->iov_len);
}

/* If the endpoint or region has gone since the read was admitted, the reply becomes a refusal. */
static struct rdmux_region *find_read_bytes(struct rdmux_link *link, struct rdmux_reply *reply,
					    struct iovec *payload)
{
	struct rdmux_frame *request = &reply->request;
	struct rdmux_claim claim = rdmux_claim_of(request);
	uint64_t address = request->address + request->offset;

	if (!request->length)
		return NULL;

	const struct rdmux_endpoint *endpoint = admitter_of(reply);
	struct rdmux_region *region =
		endpoint ? rdmux_region_judge(reply->domain, request->key, &claim, &reply->verdict)
			 : NULL;
	struct iovec bytes = { .iov_len = request->count };

	if (region && reach_bytes(link, region, address, &bytes)) {
		*payload = bytes;
		return region;
	}
	if (region)
		reply->verdict =
			(struct rdmux_verdict){ RDMUX_REASON_UNMAPPED, { request->key, address } };
	request->type = RDMUX_FRAME_REFUSAL;
	request->flags = RDMUX_FRAME_LATE;
	return NULL;
}

static bool put(struct rdmux_link *link, const struct rdmux_reply *reply,
		const struct iovec *payload)
{
	struct rdmux_frame frame = { .type = RDMUX_FRAME_DATA, .ack = reply->number };
	struct rdmux_conn *conn = link->conn;
	size_t head = RDMUX_HEAD_SHORT;

	if (reply->request.type == RDMUX_FRAME_REFUSAL) {
		frame.type = RDMUX_FRAME_REFUSAL;
		frame.flags = reply->request.flags;
		frame.sequence = reply->verdict.reason;
		frame.token = reply->verdict.detail[0];
		frame.key = reply->verdict.detail[1];
		frame.data = reply->verdict.detail[2];
		head = RDMUX_HEAD_MEDIUM;
	}
	rdmux_frame_swap(&frame, head);
	rdmux_lock(&link->out.lock);

	uint8_t *room = conn->ops->reserve(conn, head + payload->iov_len);

	if (room) {
		memcpy(room, &frame, head);
		conn->ops->commit(conn, head, payload, payload->iov_len ? 1 : 0);
		/* The reply acknowledges its own request too. */
		atomic_store_explicit(&link->out.ack_sent, reply->number + 1, memory_order_relaxed);
		atomic_store_explicit(&link->out.ack, reply->number + 1, memory_order_relaxed);
	}
	link->out.starved |= !room;
	rdmux_unlock(&link->out.lock);
	return room;
}

static void report_read(const struct rdmux_link *link, const struct rdmux_frame *request,
			struct rdmux_region *region)
{
	struct rdmux_endpoint *endpoint = rdmux_endpoint_find(request->endpoint);
	struct rdmux_message message;

	if (!endpoint || !endpoint->opening || !endpoint->ops->accessed ||
	    !(endpoint->gate.watched || (region && region->watched)))
		return;
	rdmux_message_of(link, request, &message);
	message.region = region;
	endpoint->ops->accessed(endpoint, &message);
}

static bool send_first(struct rdmux_link *link)
{
	struct rdmux_reply *reply = &link->in.replies[link->in.first_reply];
	const struct rdmux_frame *request = &reply->request;
	struct rdmux_region *region = NULL;
	struct iovec payload = { 0 };

	if (request->type == RDMUX_READ)
		region = find_read_bytes(link, reply, &payload);
	else if (request->type == RDMUX_ATOMIC)
		payload =
			(struct iovec){ reply->large ? reply->large : reply->old, request->length };
	if (!put(link, reply, &payload))
		return false;
	rdmux_link_counter(link, request->service)->bytes_sent += payload.iov_len;
	if (request->type == RDMUX_READ && request->flags & RDMUX_FRAME_LAST)
		report_read(link, request, region);
	drop_first(&link->in);
	rdmux_replies_update_ack(link);
	return true;
}

RDMUX_APART bool rdmux_replies_send(struct rdmux_link *link)
{
	bool sent = false;

	while (link->in.reply_count && send_first(link))
		sent = true;
	return sent;
}

void rdmux_replies_discard(struct rdmux_link *link)
{
	while (link->in.reply_count)
		drop_first(&link->in);
}
