/*
 * name_lookup.c: finding a name's holder. On this host that is one call to the name's socket. On
 * another, each TCP port that the name may have is probed in turn; a probe that is slow to answer
 * stays open while the next one starts, since it may have reached some other program.
 */
#include <stdlib.h>

#include "engine/engine.h"
#include "engine/names/name.h"
#include "engine/names/name_places.h"
#include "engine/progress/timer.h"
#include "engine/progress/watch.h"
#include "transport/local.h"
#include "transport/tcp/greeting.h"
#include "util/clock.h"
#include "util/log.h"

#define TICK (250 * RDMUX_MILLISECOND)
#define SILENCE_MAX (5 * RDMUX_SECOND)

struct probe {
	struct rdmux_lookup *lookup;
	struct rdmux_watch watch; /* its fd is -1 while closed */
	struct rdmux_conn conn;
	struct rdmux_greeting greeting;
	struct rdmux_silence silence;
};

struct rdmux_lookup {
	struct rdmux_resolver *resolver;
	struct rdmux_address target; /* without a slot */
	uint64_t subject;
	struct rdmux_timer timer;
	unsigned started;
	bool keeps_socket;
	const char *refusal; /* of a probe that might have been the holder */
	struct probe probes[RDMUX_NAME_PROBES];
};

static void probe_close(struct rdmux_watch *watch)
{
	if (watch->fd < 0)
		return;
	rdmux_watch_remove(watch);
	rdmux_socket_close(watch->fd);
	watch->fd = -1;
}

/* Takes over @fd, which may be the error that came instead of one. */
static int probe_open(struct probe *probe, int fd, uint32_t events,
		      void (*ready)(struct rdmux_watch *watch, uint32_t events))
{
	if (fd < 0)
		return fd;
	probe->watch = (struct rdmux_watch){ .fd = fd, .ready = ready, .inherited = probe_close };
	probe->conn.fd = fd;

	int err = rdmux_watch_add(&probe->watch, events);

	if (err)
		probe_close(&probe->watch);
	return err;
}

static void finish(struct rdmux_lookup *lookup, int err, struct rdmux_address address)
{
	struct rdmux_resolver *resolver = lookup->resolver;

	rdmux_name_cancel(resolver);
	if (!err)
		rdmux_engine_normalise(&address);
	resolver->done(resolver, err, err ? NULL : &address);
}

static void fail(struct rdmux_lookup *lookup, int err, const char *why)
{
	char host[INET6_ADDRSTRLEN];

	if (why)
		rdmux_explain("cannot look up port %u on %s: %s", (uint16_t)lookup->subject,
			      rdmux_host_text(&lookup->target.host, host), why);
	finish(lookup, err, lookup->target);
}

static void local_ready(struct rdmux_watch *watch, uint32_t events)
{
	struct rdmux_lookup *lookup = rdmux_container_of(watch, struct probe, watch)->lookup;
	struct rdmux_address address = { 0 };
	ssize_t got = rdmux_socket_receive(watch->fd, &address, sizeof(address));

	if (got == sizeof(address) && address.slot < RDMUX_SLOTS)
		finish(lookup, 0, address);
	else if (got != -EAGAIN)
		fail(lookup, -ECONNREFUSED, NULL);
}

static void local_start(struct rdmux_timer *timer)
{
	struct rdmux_lookup *lookup = rdmux_container_of(timer, struct rdmux_lookup, timer);
	char text[RDMUX_NAME_TEXT];
	pid_t pid;
	int fd = rdmux_local_dial(rdmux_name_socket(lookup->subject, text), &pid);
	int err = probe_open(&lookup->probes[0], fd, EPOLLIN, local_ready);

	if (err == -EAGAIN) /* the holder's queue is full */
		rdmux_timer_start(timer, TICK);
	else if (err)
		fail(lookup, err == -EACCES || err == -EPERM ? -ECONNREFUSED : err, NULL);
}

static bool is_unreachable(int err)
{
	return err == -EHOSTUNREACH || err == -ENETUNREACH || err == -ETIMEDOUT;
}

static void remote_ready(struct rdmux_watch *watch, uint32_t events);

/* Starts the next probe, or ends the look-up if all have failed. */
static void remote_advance(struct rdmux_lookup *lookup)
{
	if (lookup->started < RDMUX_NAME_PROBES) {
		uint16_t port = rdmux_name_tcp_port(lookup->subject, lookup->started);
		struct probe *probe = &lookup->probes[lookup->started++];
		int err = probe_open(probe, rdmux_socket_dial(&lookup->target.host, port), EPOLLOUT,
				     remote_ready);

		if (err)
			fail(lookup, is_unreachable(err) ? -EHOSTUNREACH : err, strerror(-err));
		else
			rdmux_greeting_init(&probe->greeting, rdmux_engine_identity(),
					    lookup->subject, &lookup->target, true);
		return;
	}
	for (unsigned i = 0; i < RDMUX_NAME_PROBES; i++)
		if (lookup->probes[i].watch.fd >= 0)
			return;
	fail(lookup, lookup->refusal ? -EACCES : -ECONNREFUSED, lookup->refusal);
}

static void remote_ready(struct rdmux_watch *watch, uint32_t events)
{
	struct probe *probe = rdmux_container_of(watch, struct probe, watch);
	struct rdmux_lookup *lookup = probe->lookup;
	int err = rdmux_greeting_advance(&probe->greeting, &probe->conn);

	if (!err) {
		if (lookup->keeps_socket) {
			rdmux_watch_remove(watch);
			lookup->resolver->socket = watch->fd;
			watch->fd = -1;
		}
		finish(lookup, 0, probe->conn.peer.address);
	} else if (err == -EAGAIN) {
		rdmux_watch_change(watch, probe->conn.events);
	} else if (is_unreachable(err)) {
		fail(lookup, -EHOSTUNREACH, probe->conn.why);
	} else {
		/* Another user may hold the same name there, with a key of their own. */
		if (err == -EACCES || err == -EPROTONOSUPPORT)
			lookup->refusal = probe->conn.why;
		probe_close(watch);
		remote_advance(lookup);
	}
}

static void remote_tick(struct rdmux_timer *timer)
{
	struct rdmux_lookup *lookup = rdmux_container_of(timer, struct rdmux_lookup, timer);

	if (!rdmux_settings()->listen && !rdmux_host_is_local(&lookup->target.host)) {
		fail(lookup, -EHOSTUNREACH, "that is another host; join it with --listen");
		return;
	}
	for (unsigned i = 0; i < lookup->started; i++) {
		struct probe *probe = &lookup->probes[i];

		if (probe->watch.fd >= 0 &&
		    rdmux_socket_silence(probe->watch.fd, &probe->silence) >= SILENCE_MAX) {
			fail(lookup, -EHOSTUNREACH, "the host does not answer");
			return;
		}
	}
	rdmux_timer_start(timer, TICK);
	remote_advance(lookup);
}

int rdmux_name_resolve(struct rdmux_resolver *resolver, const struct in6_addr *host, uint32_t space,
		       uint16_t port)
{
	struct rdmux_lookup *lookup = calloc(1, sizeof(*lookup));

	if (!lookup)
		return -ENOMEM;
	lookup->resolver = resolver;
	lookup->target.host = *host;
	lookup->subject = rdmux_name_subject(space, port);
	for (unsigned i = 0; i < RDMUX_NAME_PROBES; i++) {
		lookup->probes[i].lookup = lookup;
		lookup->probes[i].watch.fd = -1;
	}
	resolver->lookup = lookup;
	rdmux_timer_init(&lookup->timer, rdmux_host_is_local(host) ? local_start : remote_tick);
	rdmux_timer_start(&lookup->timer, 0);
	return 0;
}

int rdmux_name_dial(struct rdmux_resolver *resolver, const struct in6_addr *host, uint32_t space,
		    uint16_t port)
{
	int err = rdmux_name_resolve(resolver, host, space, port);

	if (!err) {
		resolver->lookup->keeps_socket = true;
		resolver->lookup->timer.fire = remote_tick;
	}
	return err;
}

void rdmux_name_cancel(struct rdmux_resolver *resolver)
{
	struct rdmux_lookup *lookup = resolver->lookup;

	if (!lookup)
		return;
	for (unsigned i = 0; i < RDMUX_NAME_PROBES; i++)
		probe_close(&lookup->probes[i].watch);
	rdmux_timer_stop(&lookup->timer);
	free(lookup);
	resolver->lookup = NULL;
}
