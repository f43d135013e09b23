#include "net/door.h"

#include <errno.h>

#include "util/descriptor.h"

static void called(struct rdmux_watch *watch, uint32_t events)
{
	struct rdmux_door *door = rdmux_container_of(watch, struct rdmux_door, watch);
	int err = door->answer(door);

	if (err && err != -EAGAIN) {
		rdmux_watch_change(watch, 0);
		rdmux_timer_start(&door->timer, door->rest);
	}
}

static void rested(struct rdmux_timer *timer)
{
	rdmux_watch_change(&rdmux_container_of(timer, struct rdmux_door, timer)->watch, EPOLLIN);
}

static void inherited(struct rdmux_watch *watch)
{
	rdmux_door_close(rdmux_container_of(watch, struct rdmux_door, watch));
}

int rdmux_door_open(struct rdmux_door *door, int fd)
{
	if (fd < 0)
		return fd;
	door->watch = (struct rdmux_watch){ .fd = fd, .ready = called, .inherited = inherited };
	rdmux_timer_init(&door->timer, rested);

	int err = rdmux_watch_add(&door->watch, EPOLLIN);

	if (err)
		rdmux_door_close(door);
	return err;
}

void rdmux_door_close(struct rdmux_door *door)
{
	if (door->watch.fd < 0)
		return;
	rdmux_watch_remove(&door->watch);
	rdmux_timer_stop(&door->timer);
	rdmux_descriptor_close(door->watch.fd);
	door->watch.fd = -1;
}
