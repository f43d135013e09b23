#include "ofi/endpoint/datagram.h"

#include "ofi/queues/eq.h"
#include "util/clock.h"

/* A reliable endpoint waits about four seconds, in doubling steps, for a name to appear. */
#define FIRST_DELAY (4 * RDMUX_MILLISECOND)
#define RETRIES 10

static void call(struct ofi_peer *peer)
{
	int err = ofi_peer_call(peer, OFI_NO_DATA);

	if (err)
		ofi_peer_end(peer, -err, fi_strerror(-err));
}

static void call_first(struct rdmux_task *task)
{
	call(rdmux_container_of(task, struct ofi_peer, greeting));
}

static void call_again(struct rdmux_timer *timer)
{
	call(rdmux_container_of(timer, struct ofi_peer, timer));
}

static void on_event(struct rdmux_connection *connection, enum rdmux_connection_event event,
		     struct rdmux_connection_data data)
{
	struct ofi_peer *peer = rdmux_container_of(connection, struct ofi_peer, connection);
	enum fi_ep_type type = peer->endpoint->type;

	if (event == RDMUX_CONNECTION_ACCEPTED && ofi_greeting_read(&peer->remote, type, &data)) {
		ofi_peer_up(peer);
	} else if (event == RDMUX_CONNECTION_ACCEPTED) {
		ofi_peer_end(peer, FI_ECONNREFUSED, "the peer speaks another protocol");
	} else if (event == RDMUX_CONNECTION_NO_LISTENER && type == FI_EP_RDM &&
		   peer->attempts < RETRIES) {
		rdmux_connection_close(connection);
		rdmux_timer_start(&peer->timer, FIRST_DELAY << peer->attempts++);
	} else if (event != RDMUX_CONNECTION_ESTABLISHED) {
		ofi_peer_end_by(peer, event);
	}
}

struct ofi_peer *ofi_datagram_dial(struct ofi_endpoint *endpoint, fi_addr_t address, uint64_t key,
				   uint64_t destination)
{
	struct ofi_peer *peer = ofi_peer_create();

	if (!peer)
		return NULL;
	peer->name = *ofi_av_name(endpoint->av, address);
	peer->key = key;
	peer->context = (uint16_t)RDMUX_MIN(ofi_av_context(endpoint->av, address), UINT16_MAX);
	peer->connection.event = on_event;
	peer->timer.fire = call_again;
	peer->greeting.run = call_first;
	ofi_peer_attach(peer, endpoint);
	rdmux_hash_table_add(&endpoint->destinations, &peer->destination, destination);
	rdmux_task_defer(&peer->greeting);
	return peer;
}

static void answer(struct rdmux_task *task)
{
	struct ofi_peer *peer = rdmux_container_of(task, struct ofi_peer, greeting);
	int err = ofi_peer_answer(peer, OFI_NO_DATA);

	if (err)
		ofi_peer_end(peer, -err, fi_strerror(-err));
	else
		ofi_peer_up(peer);
}

static struct ofi_endpoint *receive_context(struct ofi_endpoint *endpoint, size_t index)
{
	if (!endpoint->contexts)
		return index ? NULL : endpoint;
	return index < endpoint->rx_contexts ? endpoint->contexts[index] : NULL;
}

struct rdmux_connection *ofi_datagram_request(struct rdmux_listener *listener,
					      const struct rdmux_address *from,
					      struct rdmux_connection_data data)
{
	struct ofi_endpoint *endpoint =
		rdmux_container_of(listener, struct ofi_endpoint, port.listener);
	struct ofi_greeting greeting;

	if (!ofi_greeting_read(&greeting, endpoint->type, &data))
		return NULL;
	endpoint = receive_context(endpoint, greeting.context);

	struct ofi_peer *peer = endpoint ? ofi_peer_create() : NULL;

	if (!peer)
		return NULL;
	ofi_peer_identify(peer, from, &greeting);
	peer->connection.event = on_event;
	peer->greeting.run = answer;
	rdmux_lock(&endpoint->lock);
	ofi_peer_attach(peer, endpoint);
	rdmux_unlock(&endpoint->lock);
	rdmux_task_defer(&peer->greeting);
	return &peer->connection;
}
