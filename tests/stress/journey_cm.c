#include <arpa/inet.h>
#include <err.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>

#include "stress/journey.h"

struct objects {
	const struct journey *journey;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener, *client, *server;
	struct ibv_mr *mr;
};

/* The id of the next event, or NULL if that is of another type. */
static struct rdma_cm_id *next(const struct objects *o, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	while (poll(&(struct pollfd){ .fd = o->channel->fd, .events = POLLIN }, 1, 0) != 1)
		journey_wait(o->journey);
	if (rdma_get_cm_event(o->channel, &event))
		return NULL;

	struct rdma_cm_id *id = event->event == type ? event->id : NULL;

	rdma_ack_cm_event(event);
	return id;
}

static bool give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1,
					 .cap = { 1, 1, 1, 1, 0 } };

	return !rdma_create_qp(id, NULL, &init);
}

static bool make(struct objects *o)
{
	struct sockaddr_in any_port = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

	return (o->channel = rdma_create_event_channel()) &&
	       !rdma_create_id(o->channel, &o->listener, NULL, RDMA_PS_TCP) &&
	       !rdma_bind_addr(o->listener, (struct sockaddr *)&any_port) &&
	       !rdma_listen(o->listener, 1) &&
	       !rdma_create_id(o->channel, &o->client, NULL, RDMA_PS_TCP) &&
	       !rdma_resolve_addr(o->client, NULL, rdma_get_local_addr(o->listener), 1000) &&
	       next(o, RDMA_CM_EVENT_ADDR_RESOLVED) && !rdma_resolve_route(o->client, 1000) &&
	       next(o, RDMA_CM_EVENT_ROUTE_RESOLVED) && give_qp(o->client) &&
	       !rdma_connect(o->client, NULL) &&
	       (o->server = next(o, RDMA_CM_EVENT_CONNECT_REQUEST)) && give_qp(o->server) &&
	       !rdma_accept(o->server, NULL) && next(o, RDMA_CM_EVENT_ESTABLISHED) &&
	       next(o, RDMA_CM_EVENT_ESTABLISHED) &&
	       (o->mr = rdma_reg_msgs(o->client, o->journey->memory, JOURNEY_BYTES));
}

static bool send_to(const struct objects *o, enum part part)
{
	struct ibv_wc sent, received;

	return !rdma_post_recv(o->server, NULL, journey_part(o->journey, part), JOURNEY_SHORT,
			       o->mr) &&
	       !rdma_post_send(o->client, NULL, o->journey->memory, JOURNEY_SHORT, o->mr, 0) &&
	       rdma_get_send_comp(o->client, &sent) == 1 && !sent.status &&
	       rdma_get_recv_comp(o->server, &received) == 1 && !received.status;
}

static bool destroy(struct rdma_cm_id *id)
{
	if (id && id->qp)
		rdma_destroy_qp(id);
	return !id || !rdma_destroy_id(id);
}

bool journey_through_rdma_cm(const struct journey *journey)
{
	struct objects o = { .journey = journey };
	bool arrived = make(&o) && send_to(&o, SENT) && send_to(&o, WRITTEN) &&
		       send_to(&o, READ_BACK) && journey_check(journey, JOURNEY_SHORT);

	if ((o.mr && rdma_dereg_mr(o.mr)) || !destroy(o.server) || !destroy(o.client) ||
	    !destroy(o.listener))
		errx(1, "an object cannot be destroyed");
	if (o.channel)
		rdma_destroy_event_channel(o.channel);
	return arrived;
}
