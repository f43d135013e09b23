/* poll.c: poll, with what the kernel says of each endpoint's socket put into SCIF's terms. */
#include <stdlib.h>
#include <sys/resource.h>

#include "runtime/timer.h"
#include "scif/descriptor.h"
#include "scif/stream/await.h"
#include "util/clock.h"

#define ALWAYS_REPORTED (POLLERR | POLLHUP | POLLNVAL)

struct polling {
	struct scif_pollepd *entries;
	unsigned count;
	struct pollfd *asked;
	struct rdmux_scif_call *calls; /* without an endpoint for other descriptors */
};

/* What is true of an endpoint whatever the kernel says. Table lock. */
static short standing_events(const struct rdmux_scif_endpoint *endpoint, short wanted)
{
	switch ((enum rdmux_scif_state)endpoint->state) {
	case RDMUX_SCIF_IDLE:
		return endpoint->outcome && wanted & POLLOUT ? POLLOUT : POLLERR;
	case RDMUX_SCIF_LISTENING:
		return wanted & POLLIN ? 0 : POLLERR;
	case RDMUX_SCIF_CONNECTING:
		return wanted & POLLOUT ? 0 : POLLERR;
	case RDMUX_SCIF_CONNECTED:
		return endpoint->outcome ? wanted & POLLOUT : 0;
	}
	return 0;
}

/* Fills in what to ask the kernel, and returns the time by which to look again. */
static uint64_t ask(const struct rdmux_scif_call *call, short wanted, struct pollfd *asked)
{
	struct rdmux_scif_endpoint *endpoint = call->endpoint;
	uint64_t deadline = RDMUX_FOREVER;

	rdmux_scif_guard();
	rdmux_scif_settle(call);
	asked->events = POLLIN;
	if (endpoint->state == RDMUX_SCIF_CONNECTED)
		asked->events = (wanted & (POLLIN | POLLOUT)) | POLLRDHUP;
	else if (endpoint->state == RDMUX_SCIF_CONNECTING)
		deadline = endpoint->deadline;
	else if (endpoint->state == RDMUX_SCIF_LISTENING)
		rdmux_port_advertise(&endpoint->port);
	return standing_events(endpoint, wanted) ? 0 : deadline;
}

static short interpret(const struct rdmux_scif_call *call, short wanted, const struct pollfd *asked)
{
	struct rdmux_scif_endpoint *endpoint = call->endpoint;

	if (asked->revents & POLLNVAL)
		return POLLNVAL;
	rdmux_scif_guard();
	rdmux_scif_settle(call);

	short events = standing_events(endpoint, wanted);

	/* Without POLLRDHUP the report is of a socket that was still connecting. */
	if (endpoint->state == RDMUX_SCIF_CONNECTED && asked->events & POLLRDHUP)
		events |= rdmux_stream_events(endpoint->stream, call->fd, asked->revents);
	else if (endpoint->state == RDMUX_SCIF_LISTENING && !events)
		events = asked->revents & POLLHUP ? POLLERR : asked->revents;
	return events & (wanted | ALWAYS_REPORTED);
}

static int poll_once(const struct polling *polling, uint64_t deadline)
{
	int ready = 0;

	for (unsigned i = 0; i < polling->count; i++) {
		const struct scif_pollepd *entry = &polling->entries[i];

		polling->asked[i] = (struct pollfd){ .fd = entry->epd, .events = entry->events };
		if (polling->calls[i].endpoint) {
			uint64_t limit = ask(&polling->calls[i], entry->events, &polling->asked[i]);

			deadline = RDMUX_MIN(deadline, limit);
		}
	}

	uint64_t now = rdmux_now(), left = deadline > now ? deadline - now : 0;
	struct timespec timeout = { left / RDMUX_SECOND, left % RDMUX_SECOND };

	if (left)
		rdmux_prepare_to_sleep();
	else
		rdmux_nesting_leave();

	int result = ppoll(polling->asked, polling->count,
			   deadline == RDMUX_FOREVER ? NULL : &timeout, NULL);

	rdmux_nesting_enter();
	if (result < 0)
		return -errno;
	for (unsigned i = 0; i < polling->count; i++) {
		struct scif_pollepd *entry = &polling->entries[i];

		entry->revents = polling->asked[i].revents;
		if (polling->calls[i].endpoint)
			entry->revents =
				interpret(&polling->calls[i], entry->events, &polling->asked[i]);
		ready += entry->revents != 0;
	}
	return ready;
}

static int poll_for(const struct polling *polling, int milliseconds)
{
	uint64_t deadline =
		milliseconds < 0 ? RDMUX_FOREVER : rdmux_now() + milliseconds * RDMUX_MILLISECOND;
	int ready;

	for (unsigned i = 0; i < polling->count; i++)
		if (polling->entries[i].epd >= 0)
			rdmux_scif_enter(&polling->calls[i], polling->entries[i].epd);
	do
		ready = poll_once(polling, deadline);
	while (!ready && rdmux_now() < deadline);
	return ready;
}

static void finish(void *argument)
{
	const struct polling *polling = argument;

	for (unsigned i = 0; polling->calls && i < polling->count; i++)
		if (polling->calls[i].endpoint)
			rdmux_scif_leave(&polling->calls[i]);
	free(polling->calls);
	free(polling->asked);
}

static bool exceeds_descriptor_limit(unsigned count)
{
	struct rlimit limit;

	return count > FD_SETSIZE && !getrlimit(RLIMIT_NOFILE, &limit) && count > limit.rlim_cur;
}

/* Like poll, it is a cancellation point. */
static int poll_with_cleanup(struct polling *polling, int milliseconds)
{
	int result;

	pthread_cleanup_push(finish, polling);
	result = polling->asked && polling->calls ? poll_for(polling, milliseconds) : -ENOMEM;
	pthread_cleanup_pop(true);
	return result;
}

int scif_poll(struct scif_pollepd *epds, unsigned int nepds, long timeout)
{
	int before = rdmux_scif_begin();

	if (exceeds_descriptor_limit(nepds))
		return rdmux_scif_result(-EINVAL, before);
	if (nepds && !epds)
		return rdmux_scif_result(-EFAULT, before);

	struct polling polling = {
		.entries = epds,
		.count = nepds,
		.asked = calloc(nepds + 1, sizeof(*polling.asked)),
		.calls = calloc(nepds + 1, sizeof(*polling.calls)),
	};

	return rdmux_scif_result(poll_with_cleanup(&polling, (int)timeout), before);
}
