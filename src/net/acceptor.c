#include "net/acceptor.h"

#include <errno.h>

static void called(struct rdmux_watch *watch, uint32_t events)
{
	struct rdmux_acceptor *acceptor = rdmux_container_of(watch, struct rdmux_acceptor, watch);
	int err = acceptor->answer(acceptor);

	if (err && err != -EAGAIN) {
		rdmux_watch_change(watch, 0);
		rdmux_timer_start(&acceptor->timer, acceptor->rest);
	}
}

static void rested(struct rdmux_timer *timer)
{
	rdmux_watch_change(&rdmux_container_of(timer, struct rdmux_acceptor, timer)->watch,
			   EPOLLIN);
}

static void inherited(struct rdmux_watch *watch)
{
	rdmux_acceptor_close(rdmux_container_of(watch, struct rdmux_acceptor, watch));
}

int rdmux_acceptor_open(struct rdmux_acceptor *acceptor, int fd)
{
	acceptor->watch = (struct rdmux_watch){ .fd = -1, .ready = called, .inherited = inherited };
	rdmux_timer_init(&acceptor->timer, rested);
	return rdmux_watch_open(&acceptor->watch, fd, EPOLLIN);
}

void rdmux_acceptor_close(struct rdmux_acceptor *acceptor)
{
	if (acceptor->watch.fd < 0)
		return;
	rdmux_timer_stop(&acceptor->timer);
	rdmux_watch_close(&acceptor->watch);
}
