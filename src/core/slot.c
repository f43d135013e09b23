/* slot.c: the Unix socket and, where TCP is on, the port on which peers call this process. */
#include "core/link.h"
#include "net/acceptor.h"
#include "net/tcp/tcp.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/settings.h"

/* How long callers are left in the backlog when we cannot take them. */
#define REST (50 * RDMUX_MILLISECOND)

static struct rdmux_acceptor local, remote;

static int answer(struct rdmux_acceptor *acceptor)
{
	if (acceptor == &remote && !rdmux_links_admit_stranger())
		return -EBUSY;

	int err = rdmux_link_accept(acceptor->watch.fd, acceptor == &remote);

	if (!err || err == -EAGAIN || err == -ECONNABORTED)
		return 0;
	rdmux_explain("cannot take a peer's call, which waits: %s", strerrordesc_np(-err));
	return err;
}

static struct rdmux_acceptor local = { .answer = answer, .rest = REST, .watch.fd = -1 };
static struct rdmux_acceptor remote = { .answer = answer, .rest = REST, .watch.fd = -1 };

void rdmux_slot_release(void)
{
	rdmux_acceptor_close(&local);
	rdmux_acceptor_close(&remote);
}

/* Both or neither. */
static int bind_slot(const struct rdmux_address *address, bool tcp)
{
	int err = rdmux_acceptor_open(&local, rdmux_shm_listen(address->slot));

	if (!err && tcp)
		err = rdmux_acceptor_open(&remote, rdmux_tcp_listen(address));
	if (err)
		rdmux_slot_release();
	return err;
}

int rdmux_slot_claim(struct rdmux_identity *self)
{
	const struct rdmux_settings *settings = rdmux_settings();
	bool tcp = rdmux_settings_use_tcp(settings);
	int err = tcp ? rdmux_tcp_prepare() : 0;

	if (err)
		return err;
	/* From a random one, so that a stale address seldom finds a new process. */
	err = -EADDRINUSE;
	for (unsigned tried = 0; tried < RDMUX_SLOTS && err == -EADDRINUSE; tried++) {
		self->address.slot = (uint16_t)(((self->generation >> 32) + tried) % RDMUX_SLOTS);
		err = bind_slot(&self->address, tcp);
	}
	if (err == -EADDRINUSE)
		rdmux_complain(
			"cannot start: fabric \"%s\" has its %u processes on this host already",
			settings->fabric, RDMUX_SLOTS);
	else if (err)
		rdmux_complain("cannot start: listening for peers: %s", strerrordesc_np(-err));
	return err;
}
