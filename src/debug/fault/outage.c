#include "debug/fault/outage.h"

#include "core/endpoint.h"
#include "core/link.h"
#include "runtime/engine.h"
#include "runtime/hook.h"
#include "util/clock.h"
#include "util/log.h"

/* As many as a host has processes. */
#define MOST_CUTS RDMUX_SLOTS

struct cut {
	struct rdmux_peers peers;
	uint64_t until;
};

static void run_task(struct rdmux_task *task)
{
	rdmux_outages_settle();
}

static void fire_timer(struct rdmux_timer *timer)
{
	rdmux_outages_settle();
}

static struct rdmux_lock lock;
static atomic_uint port_changes; /* odd while the port is down */
static uint64_t port_down_until;
static struct cut cuts[MOST_CUTS];
static unsigned cut_count;

/* Under the engine lock. */
static struct rdmux_list observers = RDMUX_LIST_INIT(observers);
static unsigned changes_announced;
static bool qpcs_watched;
static struct rdmux_task settling = { RDMUX_LIST_INIT(settling.node), run_task };
static struct rdmux_timer next_end = { .node = RDMUX_LIST_INIT(next_end.node), .fire = fire_timer };

void rdmux_port_observe(struct rdmux_port_observer *observer)
{
	rdmux_engine_guard();
	rdmux_list_append(&observers, &observer->node);
}

void rdmux_port_ignore(struct rdmux_port_observer *observer)
{
	rdmux_engine_guard();
	rdmux_list_remove(&observer->node);
}

bool rdmux_port_is_down(void)
{
	return port_changes % 2;
}

bool rdmux_peers_include(const struct rdmux_peers *peers, const struct rdmux_address *peer)
{
	return peers->reach == RDMUX_PEERS_ALL ||
	       (peer && IN6_ARE_ADDR_EQUAL(&peers->address.host, &peer->host) &&
		(peers->reach == RDMUX_PEERS_HOST || peers->address.slot == peer->slot));
}

const struct rdmux_address *rdmux_peer_of(const struct rdmux_channel *channel)
{
	return channel->link ? &channel->link->address : &channel->peer;
}

static void set_port(bool down)
{
	port_changes += down != rdmux_port_is_down();
}

static void add_cut(const struct rdmux_peers *peers, uint64_t until)
{
	unsigned i = 0;

	while (i < cut_count && (cuts[i].peers.reach != peers->reach ||
				 !rdmux_peers_include(&cuts[i].peers, &peers->address)))
		i++;
	if (i == MOST_CUTS) {
		rdmux_explain("at most %u peers can be cut off at once, so one is not", MOST_CUTS);
		return;
	}
	cuts[i] = (struct cut){ *peers, until };
	cut_count += i == cut_count;
}

void rdmux_outage_begin(const struct rdmux_peers *peers, uint64_t duration)
{
	uint64_t until = duration ? rdmux_now() + duration : RDMUX_FOREVER;

	rdmux_lock(&lock);
	if (peers->reach == RDMUX_PEERS_ALL) {
		set_port(true);
		port_down_until = until;
	} else {
		add_cut(peers, until);
	}
	rdmux_unlock(&lock);
	rdmux_task_defer(&settling);
}

void rdmux_outages_end(bool cuts_too)
{
	rdmux_lock(&lock);
	set_port(false);
	if (cuts_too)
		cut_count = 0;
	rdmux_unlock(&lock);
	rdmux_task_defer(&settling);
}

enum rdmux_reason rdmux_outage_between(const struct rdmux_address *peer)
{
	if (rdmux_port_is_down())
		return RDMUX_REASON_PORT_DOWN;
	rdmux_guard(&lock);
	for (unsigned i = 0; i < cut_count; i++)
		if (rdmux_peers_include(&cuts[i].peers, peer))
			return RDMUX_REASON_CUT;
	return RDMUX_REASON_NONE;
}

/* Hold the lock. Ends those whose time is up, and returns when the next one's will be. */
static uint64_t expire(uint64_t now)
{
	unsigned kept = 0;

	if (port_down_until <= now)
		set_port(false);

	uint64_t next = rdmux_port_is_down() ? port_down_until : RDMUX_FOREVER;

	for (unsigned i = 0; i < cut_count; i++) {
		if (cuts[i].until > now) {
			next = RDMUX_MIN(next, cuts[i].until);
			cuts[kept++] = cuts[i];
		}
	}
	cut_count = kept;
	return next;
}

bool rdmux_hook_watches_qpcs(void)
{
	return qpcs_watched;
}

static void publish_qpcs(void)
{
	for (uint16_t number = 0; number < RDMUX_ENDPOINTS; number++) {
		struct rdmux_endpoint *endpoint = rdmux_endpoint_find(number);

		if (endpoint) {
			const struct rdmux_qpc qpc = endpoint->qpc;

			rdmux_endpoint_set_qpc(endpoint, &qpc);
		}
	}
}

void rdmux_outages_settle(void)
{
	uint64_t now = rdmux_now();

	rdmux_lock(&lock);

	uint64_t next = expire(now);
	unsigned changes = port_changes;
	bool any = cut_count || rdmux_port_is_down();

	rdmux_unlock(&lock);
	rdmux_timer_start(&next_end, next == RDMUX_FOREVER ? next : next - now);
	if (any != qpcs_watched) {
		qpcs_watched = any;
		publish_qpcs();
	}
	for (; changes_announced != changes; changes_announced++) {
		rdmux_list_for_each(node, &observers) {
			struct rdmux_port_observer *observer =
				rdmux_container_of(node, struct rdmux_port_observer, node);

			observer->changed(observer, changes_announced % 2);
		}
	}
}

void rdmux_outages_forget(void)
{
	port_changes = 0;
	changes_announced = 0;
	cut_count = 0;
	qpcs_watched = false;
}
