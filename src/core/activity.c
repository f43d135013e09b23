#include "core/activity.h"

#include <sys/mman.h>

#include "core/helper.h"
#include "net/link.h"
#include "net/shm/bell.h"
#include "util/descriptor.h"
#include "util/segment.h"

/* A link is parked after this many empty polls, unless it is the only one that is not. */
#define POLLS_BEFORE_PARKING 4096

static struct rdmux_list active = RDMUX_LIST_INIT(active);
static struct rdmux_link *by_bit[RDMUX_BELL_BITS];
static struct rdmux_bell *bell;
static int bell_fd = -1;

int rdmux_activity_start(void)
{
	bell_fd = rdmux_segment_create("rdmux-bell", sizeof(*bell));
	if (bell_fd < 0)
		return bell_fd;
	bell = rdmux_segment_map(bell_fd, 0, sizeof(*bell), true);
	return bell ? 0 : -errno;
}

void rdmux_activity_end(void)
{
	if (bell)
		munmap(bell, sizeof(*bell));
	rdmux_descriptor_close(bell_fd);
	bell = NULL;
	bell_fd = -1;
}

int rdmux_activity_bell(void)
{
	return bell_fd;
}

int rdmux_activity_free_bit(void)
{
	for (int bit = 0; bit < RDMUX_BELL_BITS; bit++)
		if (!by_bit[bit])
			return bit;
	return -ENOSPC;
}

void rdmux_links_set_asleep(bool asleep)
{
	if (bell)
		atomic_store(&bell->asleep, asleep);
}

void rdmux_activity_wake(struct rdmux_link *link)
{
	link->idle_polls = 0;
	atomic_store_explicit(&link->parked, false, memory_order_relaxed);
	if (rdmux_list_empty(&link->active))
		rdmux_list_append(&active, &link->active);
}

/*
 * While the program polls a socket, the helper need not wake for it too. But for one-sided
 * requests a program does not poll: it may be spinning on the memory that they write.
 */
static RDMUX_APART void watch_active_stream(struct rdmux_link *link)
{
	rdmux_watch_change(&link->watch,
			   rdmux_helper_on_duty() || link->in.one_sided ? EPOLLIN : 0);
}

static void socket_ready(struct rdmux_watch *watch, uint32_t events)
{
	struct rdmux_link *link = rdmux_container_of(watch, struct rdmux_link, watch);

	if (link->state == RDMUX_LINK_GREETING) {
		rdmux_link_greet(link);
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

	if (link->state == RDMUX_LINK_GREETING) {
		rdmux_link_greet(link);
		return;
	}
	rdmux_review_schedule(link);
	rdmux_activity_wake(link);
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
	rdmux_list_remove(&link->active);
	if (!link->conn->stream)
		by_bit[link->bit] = NULL;
}

static RDMUX_APART void bit_rung(unsigned bit)
{
	if (by_bit[bit] && by_bit[bit]->state != RDMUX_LINK_GREETING)
		rdmux_activity_wake(by_bit[bit]);
}

static RDMUX_APART void park(struct rdmux_link *link)
{
	if (!rdmux_traffic_park(link))
		return;
	rdmux_list_remove(&link->active);
	if (link->conn->stream)
		rdmux_watch_change(&link->watch, link->conn->events);
}

/* A link that breaks takes no other with it, so the list can be walked meanwhile. */
static bool poll_links(bool thorough, bool parking)
{
	bool worked = false;

	rdmux_bell_collect(bell, bit_rung);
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
		if (parking ||
		    (link->idle_polls > POLLS_BEFORE_PARKING && active.next != active.prev))
			park(link);
	}
	return worked;
}

bool rdmux_links_poll(bool thorough)
{
	return bell && poll_links(thorough, false);
}

RDMUX_APART bool rdmux_links_park_all(void)
{
	if (bell)
		poll_links(true, true);
	return rdmux_list_empty(&active);
}
