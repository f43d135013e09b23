/* gateway_in.c: takes the legs of callers from other hosts, which have proved the key. */
#include <endian.h>
#include <stdlib.h>

#include "net/name.h"
#include "net/tcp/socket.h"
#include "runtime/timer.h"
#include "runtime/watch.h"
#include "scif/stream/gateway.h"
#include "scif/stream/handshake.h"
#include "util/clock.h"
#include "util/descriptor.h"

#define PARTNER_PATIENCE (30 * RDMUX_SECOND)

struct arrival {
	struct rdmux_watch watch;
	struct rdmux_timer patience;
	struct rdmux_list node; /* among the lonely, once it is introduced */
	struct rdmux_introduction introduction;
	size_t received;
};

static struct rdmux_list lonely = RDMUX_LIST_INIT(lonely);

static void arrival_free(struct rdmux_watch *watch)
{
	struct arrival *arrival = rdmux_container_of(watch, struct arrival, watch);

	rdmux_watch_remove(watch);
	rdmux_timer_stop(&arrival->patience);
	rdmux_list_remove(&arrival->node);
	rdmux_descriptor_close(watch->fd);
	free(arrival);
}

static void arrival_expired(struct rdmux_timer *timer)
{
	arrival_free(&rdmux_container_of(timer, struct arrival, patience)->watch);
}

static struct arrival *partner_of(const struct rdmux_introduction *introduction)
{
	rdmux_list_for_each(node, &lonely) {
		struct arrival *other = rdmux_container_of(node, struct arrival, node);

		if (other->introduction.call == introduction->call &&
		    other->introduction.leg != introduction->leg)
			return other;
	}
	return NULL;
}

static struct rdmux_port_id from_wire(struct rdmux_port_id id)
{
	return (struct rdmux_port_id){ le16toh(id.node), le16toh(id.port) };
}

/* The request, and the legs with it, stay in the listener's queue after our socket has closed. */
static void forward(struct arrival *one, struct arrival *other)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int legs[RDMUX_LEGS];

	legs[one->introduction.leg] = one->watch.fd;
	legs[other->introduction.leg] = other->watch.fd;
	if (fd >= 0) {
		rdmux_port_knock(fd, from_wire(one->introduction.caller),
				 from_wire(one->introduction.target), legs, RDMUX_LEGS);
		rdmux_descriptor_close(fd);
	}
	arrival_free(&one->watch);
	arrival_free(&other->watch);
}

static void arrival_ready(struct rdmux_watch *watch, uint32_t events)
{
	struct arrival *arrival = rdmux_container_of(watch, struct arrival, watch);
	struct rdmux_introduction *introduction = &arrival->introduction;
	size_t missing = sizeof(*introduction) - arrival->received;
	/* All that can follow an introduction is a hang-up. */
	ssize_t got =
		missing ? rdmux_socket_receive(watch->fd,
					       (uint8_t *)introduction + arrival->received, missing)
			: 0;

	if (got == -EAGAIN)
		return;
	if (got <= 0 || introduction->leg >= RDMUX_LEGS) {
		arrival_free(watch);
		return;
	}
	arrival->received += got;
	if (arrival->received < sizeof(*introduction))
		return;

	struct arrival *partner = partner_of(introduction);

	if (partner)
		forward(arrival, partner);
	else
		rdmux_list_append(&lonely, &arrival->node);
}

static void admit(int fd)
{
	struct arrival *arrival = calloc(1, sizeof(*arrival));

	if (arrival)
		arrival->watch = (struct rdmux_watch){
			.fd = fd,
			.ready = arrival_ready,
			.inherited = arrival_free,
		};
	if (!arrival || rdmux_watch_add(&arrival->watch, EPOLLIN)) {
		rdmux_descriptor_close(fd);
		free(arrival);
		return;
	}
	rdmux_list_init(&arrival->node);
	rdmux_timer_init(&arrival->patience, arrival_expired);
	rdmux_timer_start(&arrival->patience, PARTNER_PATIENCE);
}

int rdmux_gateway_listen(struct rdmux_port_id id, struct rdmux_name **name_out)
{
	return rdmux_name_serve(RDMUX_SPACE_SCIF + id.node, id.port, admit, name_out);
}
