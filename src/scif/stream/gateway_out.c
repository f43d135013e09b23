/* gateway_out.c: calls another host, and answers the local caller in the listener's name. */
#include <endian.h>
#include <stdlib.h>
#include <sys/random.h>

#include "net/name.h"
#include "net/tcp/socket.h"
#include "runtime/watch.h"
#include "scif/stream/gateway.h"
#include "scif/stream/handshake.h"
#include "util/descriptor.h"

struct call {
	struct rdmux_watch caller;
	struct rdmux_watch stream, aside; /* added once both legs are there */
	struct rdmux_resolver resolver;
	struct in6_addr host;
	struct rdmux_port_id target;
	struct rdmux_introduction introduction; /* of the leg that is being dialled */
	int legs[RDMUX_LEGS];
};

static void stop_watching(struct rdmux_watch *watch)
{
	if (watch->ready)
		rdmux_watch_remove(watch);
	watch->ready = NULL;
}

static void drop_legs(struct call *call)
{
	rdmux_name_cancel(&call->resolver);
	stop_watching(&call->stream);
	stop_watching(&call->aside);
	rdmux_close_all(call->legs, RDMUX_LEGS);
}

static void call_free(struct rdmux_watch *watch)
{
	struct call *call = rdmux_container_of(watch, struct call, caller);

	drop_legs(call);
	rdmux_watch_remove(watch);
	rdmux_descriptor_close(watch->fd);
	free(call);
}

static void caller_left(struct rdmux_watch *watch, uint32_t events)
{
	call_free(watch);
}

/* Our end stays open until the caller has collected, or its poll would report a hang-up. */
static void answer(struct call *call, int error)
{
	if (rdmux_port_reply(call->caller.fd, error, call->legs, error ? 0 : RDMUX_LEGS))
		shutdown(call->caller.fd, SHUT_RDWR);
	drop_legs(call);
}

static void listener_spoke(struct rdmux_watch *watch, uint32_t events)
{
	uint8_t word;
	ssize_t got = rdmux_socket_receive(watch->fd, &word, 1);

	if (got != -EAGAIN)
		answer(rdmux_container_of(watch, struct call, stream),
		       got == 1 && word == RDMUX_PORT_ACCEPTED ? 0 : -ECONNREFUSED);
}

static int dial(struct call *call)
{
	return rdmux_name_dial(&call->resolver, &call->host, RDMUX_SPACE_SCIF + call->target.node,
			       call->target.port);
}

/*
 * Either the gateway could not take this leg, and now gives up on the other, or the listener has
 * accepted and closed already. The stream tells which.
 */
static void aside_ended(struct rdmux_watch *watch, uint32_t events)
{
	shutdown(rdmux_container_of(watch, struct call, aside)->legs[RDMUX_LEG_STREAM], SHUT_WR);
	stop_watching(watch);
}

static int watch_leg(struct rdmux_watch *watch, int leg, uint32_t events,
		     void (*ready)(struct rdmux_watch *watch, uint32_t events))
{
	*watch = (struct rdmux_watch){ .fd = leg, .ready = ready };

	int err = rdmux_watch_add(watch, events);

	if (err)
		watch->ready = NULL;
	return err;
}

static int await_listener(struct call *call)
{
	int err = watch_leg(&call->stream, call->legs[RDMUX_LEG_STREAM], EPOLLIN, listener_spoke);

	return err ? err
		   : watch_leg(&call->aside, call->legs[RDMUX_LEG_ASIDE], EPOLLRDHUP, aside_ended);
}

static int introduce(struct call *call, int fd)
{
	struct rdmux_introduction *introduction = &call->introduction;

	call->legs[introduction->leg] = fd;
	if (rdmux_socket_send(fd, introduction, sizeof(*introduction)) != sizeof(*introduction))
		return -ECONNREFUSED;
	return ++introduction->leg < RDMUX_LEGS ? dial(call) : await_listener(call);
}

static void leg_dialled(struct rdmux_resolver *resolver, int err,
			const struct rdmux_address *address)
{
	struct call *call = rdmux_container_of(resolver, struct call, resolver);

	if (!err)
		err = introduce(call, resolver->socket);
	if (err)
		answer(call, err == -EHOSTUNREACH || err == -EACCES ? -ENODEV : err);
}

static struct rdmux_port_id to_wire(struct rdmux_port_id id)
{
	return (struct rdmux_port_id){ htole16(id.node), htole16(id.port) };
}

int rdmux_gateway_call(int fd, const struct in6_addr *host, struct rdmux_port_id caller,
		       struct rdmux_port_id target)
{
	struct call *call = malloc(sizeof(*call));

	if (!call)
		return -ENOMEM;
	*call = (struct call){
		.caller = { .fd = fd, .ready = caller_left, .inherited = call_free },
		.resolver.done = leg_dialled,
		.host = *host,
		.target = target,
		.introduction = { .caller = to_wire(caller), .target = to_wire(target) },
		.legs = { -1, -1 },
	};

	int err =
		getrandom(&call->introduction.call, sizeof(uint64_t), 0) < 0 ? -errno : dial(call);

	if (!err)
		err = rdmux_watch_add(&call->caller, EPOLLRDHUP);
	if (err) {
		drop_legs(call);
		free(call);
	}
	return err;
}
