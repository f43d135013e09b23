#include "verbs/cm/event.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/progress.h"
#include "debug/check/objects.h"
#include "runtime/engine.h"
#include "util/descriptor.h"
#include "verbs/cm/device.h"
#include "verbs/cm/handshake.h"
#include "verbs/cm/multicast.h"

/*
 * The program's descriptor is one end of a socket pair, and holds a byte or more exactly while
 * events wait. Peeking at it blocks as the kernel's channel does: it heeds O_NONBLOCK, SA_RESTART
 * and cancellation.
 */
struct channel {
	struct rdma_event_channel channel;
	int bell;
	bool destroyed;
	unsigned holders;
	uint64_t incarnation;
	struct rdmux_list events;
};

static struct channel *channel_of(struct rdma_event_channel *channel)
{
	return rdmux_container_of(channel, struct channel, channel);
}

static struct rdmux_cm_event *event_at(struct rdmux_list *node)
{
	return rdmux_container_of(node, struct rdmux_cm_event, node);
}

static bool is_inherited(const struct channel *channel)
{
	return channel->incarnation != rdmux_engine_identity()->incarnation;
}

int rdmux_cm_channel_check(struct rdma_event_channel *channel, const char *call)
{
	if (!is_inherited(channel_of(channel)))
		return 0;
	return rdmux_refusal(EACCES,
			     "%s: event channels and their ids do not survive fork; make new ones",
			     call);
}

static int open_ends(struct channel *channel)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	channel->bell = rdmux_descriptor_keep(ends[1]);
	channel->channel.fd = rdmux_descriptor_give(ends[0]);
	if (channel->bell >= 0 && channel->channel.fd >= 0)
		return 0;
	rdmux_descriptor_close(channel->bell);
	rdmux_descriptor_close(channel->channel.fd);
	return -EMFILE;
}

RDMUX_API struct rdma_event_channel *rdma_create_event_channel(void)
{
	if (rdmux_as_minus_one(rdmux_cm_device_open()))
		return NULL;

	struct channel *channel = calloc(1, sizeof(*channel));
	if (!channel || rdmux_as_minus_one(open_ends(channel))) {
		free(channel);
		return NULL;
	}
	channel->holders = 1;
	channel->incarnation = rdmux_engine_identity()->incarnation;
	rdmux_list_init(&channel->events);
	rdmux_object_made(&channel->channel, "an event channel", "rdma_create_event_channel");
	return &channel->channel;
}

void rdmux_cm_channel_hold(struct rdma_event_channel *channel)
{
	channel_of(channel)->holders++;
}

void rdmux_cm_channel_release(struct rdma_event_channel *channel)
{
	struct channel *self = channel_of(channel);

	if (--self->holders == 0) {
		close(self->bell);
		free(self);
	}
}

/* A thread that is waiting on it goes on waiting, as on the kernel's. */
RDMUX_API void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	rdmux_object_gone(channel);
	rdmux_engine_lock();
	channel_of(channel)->destroyed = true;
	close(channel->fd);
	rdmux_cm_channel_release(channel);
	rdmux_engine_unlock();
}

static void enqueue(struct channel *channel, struct rdmux_cm_event *event)
{
	rdmux_list_append(&channel->events, &event->node);
	/* A byte for every event, for edge-triggered epoll. A full socket is readable already. */
	if (!channel->destroyed && !is_inherited(channel))
		send(channel->bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void dequeue(struct channel *channel, struct rdmux_cm_event *event)
{
	char bytes[256];

	rdmux_list_remove(&event->node);
	if (!rdmux_list_empty(&channel->events) || channel->destroyed || is_inherited(channel))
		return;
	while (recv(channel->channel.fd, bytes, sizeof(bytes), MSG_DONTWAIT) == sizeof(bytes))
		continue;
}

struct rdmux_cm_event *rdmux_cm_event_post(struct rdmux_cm_id *id, enum rdma_cm_event_type type,
					   int status)
{
	struct rdmux_cm_event *event = calloc(1, sizeof(*event));

	if (!event) {
		rdmux_explain("there is no memory for %s, so it is lost", rdma_event_str(type));
		return NULL;
	}
	event->event.id = &id->id;
	event->event.event = type;
	event->event.status = status;
	event->owner = id;
	enqueue(channel_of(id->id.channel), event);
	return event;
}

/* Moves the events that wait for @id to @taken. Those of its unfetched requests stay. */
static void take_events(struct rdmux_cm_id *id, struct rdmux_list *taken)
{
	struct channel *channel = channel_of(id->id.channel);

	rdmux_list_init(taken);
	rdmux_list_for_each(node, &channel->events) {
		if (event_at(node)->owner == id) {
			dequeue(channel, event_at(node));
			rdmux_list_append(taken, node);
		}
	}
}

void rdmux_cm_events_drop(struct rdmux_cm_id *id)
{
	struct rdmux_list taken;

	take_events(id, &taken);
	rdmux_list_for_each(node, &taken) {
		struct rdmux_cm_event *event = event_at(node);

		if (event->event.listen_id)
			rdmux_cm_id_discard(rdmux_cm_id(event->event.id));
		free(event);
	}
}

static void move_id(struct rdmux_cm_id *id, struct rdma_event_channel *channel)
{
	struct rdmux_list taken;

	take_events(id, &taken);
	rdmux_cm_channel_hold(channel);
	rdmux_cm_channel_release(id->id.channel);
	id->id.channel = channel;
	rdmux_list_for_each(node, &taken) {
		struct rdmux_cm_event *event = event_at(node);

		enqueue(channel_of(channel), event);
		if (event->event.listen_id)
			move_id(rdmux_cm_id(event->event.id), channel);
	}
}

RDMUX_API int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	struct rdmux_cm_id *self = rdmux_cm_id(id);
	struct rdma_event_channel *own = self->synchronous ? id->channel : NULL;

	if (own && (!channel || channel == own)) {
		rdmux_explain("rdma_migrate_id: the id is synchronous already");
		return rdmux_as_minus_one(-EINVAL);
	}

	struct rdma_event_channel *target = channel ? channel : rdma_create_event_channel();
	if (!target)
		return -1;
	rdmux_engine_lock();
	int error = rdmux_cm_channel_check(target, "rdma_migrate_id");
	if (!error) {
		move_id(self, target);
		self->synchronous = !channel;
	}
	rdmux_engine_unlock();
	if (error)
		return rdmux_as_minus_one(error);
	rdmux_cm_events_settle(self, "rdma_migrate_id");
	if (own)
		rdma_destroy_event_channel(own);
	return 0;
}

static struct rdmux_cm_event *take_first(struct channel *channel)
{
	if (rdmux_list_empty(&channel->events))
		return NULL;

	struct rdmux_cm_event *event = event_at(channel->events.next);
	struct rdmux_cm_id *id = rdmux_cm_id(event->event.id);

	dequeue(channel, event);
	event->owner->events.delivered++;
	rdmux_connection_claim(&id->connection);
	if (event->event.event == RDMA_CM_EVENT_DISCONNECTED)
		id->disconnect_fetched = true;
	return event;
}

static void stop_waiting(void *channel)
{
	rdmux_engine_lock();
	rdmux_cm_channel_release(channel);
	rdmux_engine_unlock();
}

static int wait_for_bell(struct rdma_event_channel *channel)
{
	char byte;

	rdmux_progress_hand_over(0);
	return recv(channel->fd, &byte, 1, MSG_PEEK) < 0 ? -errno : 0;
}

static int wait_for_event(struct rdma_event_channel *channel, struct rdmux_cm_event **event)
{
	for (;;) {
		rdmux_engine_lock();
		int error = rdmux_cm_channel_check(channel, "rdma_get_cm_event");
		*event = error ? NULL : take_first(channel_of(channel));
		rdmux_engine_unlock();
		if (!error && !*event)
			error = wait_for_bell(channel);
		if (error || *event)
			return error;
	}
}

/* Does what an event asks of the program's objects. False if the program is not to see it. */
static bool act_on(struct rdmux_cm_event *event)
{
	struct rdma_cm_id *id = event->event.id;

	if (event->event.event == RDMA_CM_EVENT_MULTICAST_JOIN)
		rdmux_cm_group_joined(&event->event);
	else
		rdmux_cm_handshake_fetched(&event->event);

	if (event->event.listen_id && event->owner->synchronous && rdma_migrate_id(id, NULL)) {
		rdmux_explain("a connection request was turned away: its id needs a channel: %m");
		rdma_ack_cm_event(&event->event);
		rdma_destroy_id(id);
		return false;
	}
	return true;
}

static int fetch(struct rdma_event_channel *channel, struct rdma_cm_event **event_out)
{
	struct rdmux_cm_event *event;

	do {
		int error = wait_for_event(channel, &event);

		if (error)
			return error;
	} while (!act_on(event));
	*event_out = &event->event;
	return 0;
}

RDMUX_API int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	int error;

	if (!channel || !event)
		return rdmux_as_minus_one(-EINVAL);
	rdmux_engine_lock();
	rdmux_cm_channel_hold(channel);
	rdmux_engine_unlock();
	pthread_cleanup_push(stop_waiting, channel);
	error = fetch(channel, event);
	pthread_cleanup_pop(true);
	return rdmux_as_minus_one(error);
}

RDMUX_API int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	if (!event)
		return rdmux_as_minus_one(-EINVAL);

	struct rdmux_cm_event *self = rdmux_container_of(event, struct rdmux_cm_event, event);
	rdmux_events_acknowledge(&self->owner->events, 1);
	free(self);
	return 0;
}

void rdmux_cm_event_retire(struct rdmux_cm_id *id)
{
	if (id->id.event)
		rdma_ack_cm_event(id->id.event);
	id->id.event = NULL;
}

void rdmux_cm_events_settle(struct rdmux_cm_id *id, const char *call)
{
	rdmux_cm_event_retire(id);
	rdmux_events_await(&id->events, call, "rdma_ack_cm_event");
}

int rdmux_cm_finish(struct rdmux_cm_id *id, int error)
{
	if (error || !id->synchronous)
		return rdmux_as_minus_one(error);
	rdmux_cm_event_retire(id);
	rdma_get_cm_event(id->id.channel, &id->id.event);
	if (!id->id.event)
		return -1;

	int status = id->id.event->status;
	/* A positive status is the peer's reason for refusing. */
	return rdmux_as_minus_one(status > 0 ? -ECONNREFUSED : status);
}

RDMUX_API const char *rdma_event_str(enum rdma_cm_event_type event)
{
#define NAMED(name) [name] = #name
	static const char *const names[] = {
		NAMED(RDMA_CM_EVENT_ADDR_RESOLVED),   NAMED(RDMA_CM_EVENT_ADDR_ERROR),
		NAMED(RDMA_CM_EVENT_ROUTE_RESOLVED),  NAMED(RDMA_CM_EVENT_ROUTE_ERROR),
		NAMED(RDMA_CM_EVENT_CONNECT_REQUEST), NAMED(RDMA_CM_EVENT_CONNECT_RESPONSE),
		NAMED(RDMA_CM_EVENT_CONNECT_ERROR),   NAMED(RDMA_CM_EVENT_UNREACHABLE),
		NAMED(RDMA_CM_EVENT_REJECTED),        NAMED(RDMA_CM_EVENT_ESTABLISHED),
		NAMED(RDMA_CM_EVENT_DISCONNECTED),    NAMED(RDMA_CM_EVENT_DEVICE_REMOVAL),
		NAMED(RDMA_CM_EVENT_MULTICAST_JOIN),  NAMED(RDMA_CM_EVENT_MULTICAST_ERROR),
		NAMED(RDMA_CM_EVENT_ADDR_CHANGE),     NAMED(RDMA_CM_EVENT_TIMEWAIT_EXIT),
	};
#undef NAMED

	return (size_t)event < RDMUX_COUNT(names) ? names[event] : "UNKNOWN EVENT";
}
