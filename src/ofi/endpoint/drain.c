/*
 * drain.c: an inject's buffer is free before it has left, so closing an endpoint, shutting it down
 * and exiting all wait, for a bounded time, until its peers have taken what is queued.
 */
#include "core/progress.h"
#include "ofi/endpoint/setup.h"
#include "util/clock.h"

#define CLOSE_SECONDS 10
#define EXIT_SECONDS 3

/* Changes are made under the engine lock too, so that no child of fork sees half of one. */
static struct rdmux_lock open_lock;
static struct rdmux_list open_endpoints = RDMUX_LIST_INIT(open_endpoints);

/* Never waits for a lock: exit may come from a signal handler that interrupted its holder. */
static bool may_be_sending(struct ofi_endpoint *endpoint)
{
	bool sending = false;

	if (endpoint->generation != rdmux_engine_identity()->generation)
		return false;
	if (!rdmux_trylock(&endpoint->lock))
		return true;
	rdmux_list_for_each(node, &endpoint->peers)
		sending |= ofi_peer_is_sending(rdmux_container_of(node, struct ofi_peer, node));
	rdmux_unlock(&endpoint->lock);
	return sending;
}

static bool is_too_late(uint64_t start, unsigned seconds, const char *event)
{
	if (rdmux_now() - start < seconds * RDMUX_SECOND)
		return false;
	rdmux_explain("%s with libfabric operations that peers have not taken in %u seconds; they "
		      "may be lost",
		      event, seconds);
	return true;
}

void ofi_endpoint_drain(struct ofi_endpoint *endpoint)
{
	uint64_t start = rdmux_now();

	for (unsigned round = 0; may_be_sending(endpoint) &&
				 !is_too_late(start, CLOSE_SECONDS, "an endpoint is closing");
	     round++)
		if (!rdmux_progress(0))
			rdmux_back_off(round);
}

void ofi_drain_at_exit(struct ofi_endpoint *endpoint, bool wanted)
{
	rdmux_guard(&open_lock);
	rdmux_list_remove(&endpoint->open);
	if (wanted)
		rdmux_list_append(&open_endpoints, &endpoint->open);
}

static bool any_may_be_sending(void)
{
	bool sending = false;

	if (!rdmux_trylock(&open_lock))
		return true;
	rdmux_list_for_each(node, &open_endpoints)
		sending |= may_be_sending(rdmux_container_of(node, struct ofi_endpoint, open));
	rdmux_unlock(&open_lock);
	return sending;
}

/* Runs before the engine's own, which this library needs. The progress thread does the work. */
static __attribute__((destructor)) void drain_at_exit(void)
{
	uint64_t start = rdmux_now();

	for (unsigned round = 0;
	     any_may_be_sending() && !is_too_late(start, EXIT_SECONDS, "the process is exiting");
	     round++)
		rdmux_back_off(round);
}
