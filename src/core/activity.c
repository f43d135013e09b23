/* activity.c: parks idle links, and polls the others. */
#include "core/link.h"

/* A link is parked after this many empty polls, unless it is TCP and the only one that is not. */
#define POLLS_BEFORE_PARKING 4096
/* Within a host the peer can ring for nothing, and the link has little of the traffic. */
#define POLLS_BEFORE_DOORBELL 256

static struct rdmux_list active = RDMUX_LIST_INIT(active);
static struct rdmux_link *by_bit[RDMUX_DOORBELL_BITS];
static atomic_bool any_active;

int rdmux_activity_free_bit(void)
{
	for (int bit = 0; bit < RDMUX_DOORBELL_BITS; bit++)
		if (!by_bit[bit])
			return bit;
	return -ENOSPC;
}

void rdmux_activity_wake(struct rdmux_link *link)
{
	link->idle_polls = 0;
	rdmux_store(&link->parked, false);
	if (rdmux_list_empty(&link->active))
		rdmux_list_append(&active, &link->active);
	rdmux_store(&any_active, true);
}

void rdmux_activity_attend(struct rdmux_link *link)
{
	if (!rdmux_list_empty(&link->active))
		return;
	rdmux_activity_wake(link);
	if (rdmux_on_duty(RDMUX_ENGINE_SET))
		rdmux_watches_wake_by(0);
}

static void deactivate(struct rdmux_link *link)
{
	rdmux_list_remove(&link->active);
	rdmux_store(&any_active, !rdmux_list_empty(&active));
}

/*
 * While the program polls a socket, the progress thread need not wake for it too. But for one-sided
 * requests a program does not poll: it may be spinning on the memory that they write.
 */
static RDMUX_APART void watch_active_stream(struct rdmux_link *link)
{
	rdmux_watch_change(&link->watch,
			   rdmux_on_duty(RDMUX_ENGINE_SET) || link->in.one_sided ? EPOLLIN : 0);
}

static void socket_ready(struct rdmux_watch *watch, uint32_t events)
{
	struct rdmux_link *link = rdmux_container_of(watch, struct rdmux_link, watch);

	if (link->state == RDMUX_LINK_HANDSHAKE) {
		rdmux_link_handshake(link);
		return;
	}
	link->conn->ops->ready(link->conn, events);
	rdmux_activity_wake(link);
	if (link->conn->stream)
		watch_active_stream(link);
}

static void attend(struct rdmux_task *task)
{
	struct rdmux_link *link = rdmux_container_of(task, struct rdmux_link, task);

	if (link->state == RDMUX_LINK_HANDSHAKE) {
		rdmux_link_handshake(link);
	} else if (link->error) {
		rdmux_link_break(link, link->error);
	} else {
		rdmux_watchdog_start(link);
		rdmux_activity_wake(link);
	}
}

int rdmux_activity_add(struct rdmux_link *link)
{
	rdmux_list_init(&link->active);
	rdmux_task_init(&link->task, attend);
	if (!link->conn->stream)
		by_bit[link->bit] = link;
	link->watch = (struct rdmux_watch){ .fd = link->conn->fd, .ready = socket_ready };
	return rdmux_watch_add(&link->watch, link->conn->events);
}

void rdmux_activity_remove(struct rdmux_link *link)
{
	deactivate(link);
	if (!link->conn->stream)
		by_bit[link->bit] = NULL;
}

static void bit_rung(unsigned doorbell, unsigned bit)
{
	if (by_bit[bit] && by_bit[bit]->state != RDMUX_LINK_HANDSHAKE)
		rdmux_activity_wake(by_bit[bit]);
}

static RDMUX_APART void park(struct rdmux_link *link)
{
	if (!rdmux_traffic_park(link))
		return;
	deactivate(link);
	if (link->conn->stream)
		rdmux_watch_change(&link->watch, link->conn->events);
}

static bool has_been_idle(const struct rdmux_link *link)
{
	if (!link->conn->stream)
		return link->idle_polls > POLLS_BEFORE_DOORBELL;
	return link->idle_polls > POLLS_BEFORE_PARKING && active.next != active.prev;
}

/* A link that breaks takes no other with it, so the list can be walked meanwhile. */
static RDMUX_APART bool poll_links(bool thorough, bool parking)
{
	bool worked = false;

	if (rdmux_doorbell_has_rung(rdmux_own_doorbell(RDMUX_LINK_DOORBELL)))
		rdmux_doorbell_collect(rdmux_own_doorbell(RDMUX_LINK_DOORBELL), bit_rung,
				       RDMUX_LINK_DOORBELL);
	rdmux_list_for_each(node, &active) {
		struct rdmux_link *link = rdmux_container_of(node, struct rdmux_link, active);
		int result = rdmux_traffic_move(link, thorough);

		worked |= result != 0;
		if (rdmux_unlikely(result < 0)) {
			rdmux_link_break(link, result);
			continue;
		}
		link->idle_polls = result ? 0 : link->idle_polls + 1;
		if (link->conn->stream && result && link->in.one_sided)
			watch_active_stream(link);
		if (parking || has_been_idle(link))
			park(link);
	}
	return worked;
}

bool rdmux_links_have_work(void)
{
	return rdmux_load(&any_active) ||
	       rdmux_doorbell_has_rung(rdmux_own_doorbell(RDMUX_LINK_DOORBELL));
}

bool rdmux_links_poll(bool thorough)
{
	return rdmux_links_have_work() && poll_links(thorough, false);
}

bool rdmux_links_park_all(void)
{
	poll_links(true, true);
	return rdmux_list_empty(&active);
}
