/* listen.c: the side that is called. */
#include "runtime/timer.h"
#include "scif/descriptor.h"
#include "scif/stream/await.h"
#include "util/log.h"

static int64_t start_listening(const struct rdmux_scif_call *call, void *argument)
{
	int backlog = *(int *)argument;
	struct rdmux_scif_endpoint *endpoint = call->endpoint;

	rdmux_scif_guard();
	rdmux_scif_settle(call);
	if (endpoint->state != RDMUX_SCIF_IDLE)
		return rdmux_scif_is_disconnected(call)
			       ? rdmux_refusal(EINVAL, "scif_listen: the endpoint has had a "
						       "connection; open another")
			       : rdmux_refusal(EISCONN, "scif_listen: the endpoint is listening or "
							"connected already");
	if (!endpoint->port.id.port)
		return rdmux_refusal(EINVAL,
				     "scif_listen: the endpoint has no port; call scif_bind first");
	if (backlog <= 0)
		rdmux_explain("scif_listen: with a backlog of %d, port %u refuses every connection",
			      backlog, endpoint->port.id.port);

	int err = rdmux_port_listen(&endpoint->port, call->fd, backlog);

	rdmux_scif_set_state(call, err ? RDMUX_SCIF_IDLE : RDMUX_SCIF_LISTENING);
	return err;
}

int scif_listen(scif_epd_t epd, int backlog)
{
	return rdmux_scif_run(epd, start_listening, &backlog);
}

static int take_caller(int listener, bool block, struct rdmux_port_id *caller,
		       struct rdmux_stream **stream)
{
	for (;;) {
		int fd = rdmux_port_accept(listener, caller, stream);

		if (fd != -EAGAIN || !block)
			return fd;

		int events = rdmux_await(listener, POLLIN, RDMUX_FOREVER);

		if (events < 0)
			return events;
		if (events != POLLIN) /* another thread has closed the listener */
			return -EINTR;
	}
}

struct acceptance {
	struct scif_portID *peer;
	scif_epd_t *accepted;
	int flags;
};

static int64_t accept_endpoint(const struct rdmux_scif_call *call, void *argument)
{
	const struct acceptance *asked = argument;
	struct rdmux_scif_endpoint *listener = call->endpoint;

	if (!asked->peer || !asked->accepted || asked->flags & ~SCIF_ACCEPT_SYNC)
		return rdmux_refusal(EINVAL, "scif_accept: peer and newepd must not be NULL, and "
					     "the only flag is SCIF_ACCEPT_SYNC");
	if (listener->state != RDMUX_SCIF_LISTENING)
		return rdmux_refusal(
			EINVAL,
			"scif_accept: the endpoint is not listening; call scif_listen first");
	rdmux_scif_lock();
	rdmux_port_advertise(&listener->port);
	if (asked->flags)
		listener->accepter = getpid();
	rdmux_scif_unlock();

	struct rdmux_scif_endpoint *endpoint = rdmux_scif_endpoint_create();

	if (!endpoint)
		return -ENOMEM;

	struct rdmux_port_id caller = { 0 };
	int fd = take_caller(call->fd, asked->flags, &caller, &endpoint->stream);

	endpoint->port.id = listener->port.id;
	endpoint->target = caller;
	endpoint->state = RDMUX_SCIF_CONNECTED;
	fd = rdmux_scif_install(endpoint, fd);
	if (fd < 0)
		return fd;
	*asked->peer = (struct scif_portID){ .node = caller.node, .port = caller.port };
	*asked->accepted = fd;
	return 0;
}

int scif_accept(scif_epd_t epd, struct scif_portID *peer, scif_epd_t *newepd, int flags)
{
	return rdmux_scif_run(epd, accept_endpoint, &(struct acceptance){ peer, newepd, flags });
}
