/*
 * late.c: requests that failed during an outage, and that TCP delivers when it ends.
 *
 * The connection cannot be reset to be rid of them, since other requests on it may have a longer
 * time-out. So packets that come late are held, and the sender is asked to answer. It has closed
 * the connection of each request that it gave up, and all that comes before such a CLOSE is
 * dropped.
 */
#include "core/link.h"

/* Such a peer had given nothing up, or it would have reset the connection: see tcp/socket.h. */
#define ENDED_IN_ORDER (-ESHUTDOWN)

void rdmux_late_answer(struct rdmux_link *link)
{
	link->in.answer_pending =
		link->out.first_untold ||
		!rdmux_link_put_notice(link, RDMUX_PACKET_ANSWER, link->in.delay_asked_of_us);
}

/* A query is met twice if we are holding packets ourselves. */
void rdmux_late_note_query(struct rdmux_inbound *in, uint16_t delay)
{
	if ((int16_t)(delay - in->delay_asked_of_us) <= 0)
		return;
	in->delay_asked_of_us = delay;
	in->answer_pending = true;
}

/* 1 for the answer that is awaited, 0 for another packet, or -errno. */
static int look_at(struct rdmux_link *link, struct rdmux_conn_packet raw)
{
	struct rdmux_packet packet;

	if (rdmux_packet_decode(raw.bytes, raw.length, &packet) < 0)
		return 0;
	if (packet.type == RDMUX_PACKET_QUERY)
		rdmux_late_note_query(&link->in, packet.number);
	if (packet.type == RDMUX_PACKET_CLOSE)
		return rdmux_responder_withdraw(link, packet.connection);
	return packet.type == RDMUX_PACKET_ANSWER && packet.number == link->conn->delays;
}

int rdmux_late_settle(struct rdmux_link *link)
{
	struct rdmux_conn *conn = link->conn;
	struct rdmux_conn_packet raw;
	int err;

	while (!(err = conn->ops->look_ahead(conn, &raw)) && !(err = look_at(link, raw)))
		;
	if (err == -EAGAIN && link->in.delay_queried != conn->delays &&
	    rdmux_link_put_notice(link, RDMUX_PACKET_QUERY, conn->delays))
		link->in.delay_queried = conn->delays;
	if (err < 0 && err != ENDED_IN_ORDER)
		return err;
	link->in.delay_settled = conn->delays;
	conn->ops->go_on(conn);
	return 0;
}
