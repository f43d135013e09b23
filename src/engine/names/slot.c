#include "engine/names/slot.h"

#include <unistd.h>

#include "engine/names/link.h"
#include "transport/tcp/tcp.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/settings.h"

/* How long callers are left in the backlog when we cannot take them. */
#define REST (50 * RDMUX_MILLISECOND)

struct listener {
	struct rdmux_watch watch;
	struct rdmux_timer rest;
	bool stream;
};

static struct listener local = { .watch.fd = -1 };
static struct listener remote = { .watch.fd = -1, .stream = true };

static void rested(struct rdmux_timer *timer)
{
	rdmux_watch_change(&rdmux_container_of(timer, struct listener, rest)->watch, EPOLLIN);
}

static void called(struct rdmux_watch *watch, uint32_t events)
{
	struct listener *listener = rdmux_container_of(watch, struct listener, watch);

	(void)events;
	if (!listener->stream || rdmux_links_admit_stranger()) {
		int err = rdmux_link_accept(watch->fd, listener->stream);

		if (!err || err == -EAGAIN || err == -ECONNABORTED)
			return;
		rdmux_explain("cannot take a peer's call, which waits: %s", strerrordesc_np(-err));
	}
	rdmux_watch_change(watch, 0);
	rdmux_timer_start(&listener->rest, REST);
}

static int start_watching(struct listener *listener)
{
	listener->watch.ready = called;
	rdmux_timer_init(&listener->rest, rested);
	return listener->watch.fd < 0 ? 0 : rdmux_watch_add(&listener->watch, EPOLLIN);
}

void rdmux_slot_release(void)
{
	if (local.watch.fd >= 0)
		close(local.watch.fd);
	if (remote.watch.fd >= 0)
		close(remote.watch.fd);
	local.watch.fd = -1;
	remote.watch.fd = -1;
}

/* Both or neither. */
static int bind_slot(const struct rdmux_address *address, bool tcp)
{
	local.watch.fd = rdmux_shm_listen(address->slot);
	if (local.watch.fd >= 0 && tcp)
		remote.watch.fd = rdmux_tcp_listen(address);

	int err = local.watch.fd < 0 || !tcp ? local.watch.fd : remote.watch.fd;

	if (err >= 0)
		return 0;
	rdmux_slot_release();
	return err;
}

int rdmux_slot_claim(struct rdmux_identity *self)
{
	const struct rdmux_settings *settings = rdmux_settings();
	bool tcp = settings->listen || settings->transport == RDMUX_TRANSPORT_TCP;
	int err = tcp ? rdmux_tcp_prepare() : 0;

	if (err)
		return err;
	/* From a random one, so that a stale address seldom finds a new process. */
	err = -EADDRINUSE;
	for (unsigned tried = 0; tried < RDMUX_SLOTS && err == -EADDRINUSE; tried++) {
		self->address.slot = (uint16_t)(((self->incarnation >> 32) + tried) % RDMUX_SLOTS);
		err = bind_slot(&self->address, tcp);
	}
	if (!err)
		err = start_watching(&local);
	if (!err)
		err = start_watching(&remote);
	if (err == -EADDRINUSE)
		rdmux_complain(
			"cannot start: fabric \"%s\" has its %u processes on this host already",
			settings->fabric, RDMUX_SLOTS);
	else if (err)
		rdmux_complain("cannot start: listening for peers: %s", strerrordesc_np(-err));
	return err;
}
