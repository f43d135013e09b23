#include "cm/connection.h"

#include <errno.h>
#include <search.h>

#include "cm/dialogue.h"
#include "net/name.h"
#include "runtime/engine.h"
#include "runtime/status.h"

enum state {
	OUT_OF_TURN,
	CONNECTING, /* active: has sent the request */
	ANSWERED,   /* active: was accepted */
	REQUESTED,  /* passive: has yet to answer */
	ACCEPTING,  /* passive: has accepted */
	ESTABLISHED,
	DISCONNECTING,
	ENDED,
	STATES
};

static const uint8_t after_sending[STATES][RDMUX_STEPS] = {
	[CONNECTING] = { [RDMUX_STEP_ABANDON] = ENDED },
	[ANSWERED] = { [RDMUX_STEP_ESTABLISH] = ESTABLISHED,
		       [RDMUX_STEP_REJECT] = ENDED,
		       [RDMUX_STEP_DISCONNECT] = DISCONNECTING,
		       [RDMUX_STEP_ABANDON] = ENDED },
	[REQUESTED] = { [RDMUX_STEP_ACCEPT] = ACCEPTING,
			[RDMUX_STEP_REJECT] = ENDED,
			[RDMUX_STEP_ABANDON] = ENDED },
	[ACCEPTING] = { [RDMUX_STEP_DISCONNECT] = DISCONNECTING },
	[ESTABLISHED] = { [RDMUX_STEP_DISCONNECT] = DISCONNECTING },
};

static const uint8_t after_hearing[STATES][RDMUX_STEPS] = {
	[CONNECTING] = { [RDMUX_STEP_ACCEPT] = ANSWERED,
			 [RDMUX_STEP_REJECT] = ENDED,
			 [RDMUX_STEP_ABANDON] = ENDED },
	[ANSWERED] = { [RDMUX_STEP_DISCONNECT] = ENDED },
	[REQUESTED] = { [RDMUX_STEP_ABANDON] = ENDED },
	[ACCEPTING] = { [RDMUX_STEP_ESTABLISH] = ESTABLISHED,
			[RDMUX_STEP_REJECT] = ENDED,
			[RDMUX_STEP_DISCONNECT] = ENDED,
			[RDMUX_STEP_ABANDON] = ENDED },
	[ESTABLISHED] = { [RDMUX_STEP_DISCONNECT] = ENDED },
	[DISCONNECTING] = { [RDMUX_STEP_DISCONNECT] = ENDED },
};

static const enum rdmux_connection_event event_of[RDMUX_STEPS] = {
	[RDMUX_STEP_ACCEPT] = RDMUX_CONNECTION_ACCEPTED,
	[RDMUX_STEP_REJECT] = RDMUX_CONNECTION_REJECTED,
	[RDMUX_STEP_ESTABLISH] = RDMUX_CONNECTION_ESTABLISHED,
	[RDMUX_STEP_DISCONNECT] = RDMUX_CONNECTION_DISCONNECTED,
	[RDMUX_STEP_ABANDON] = RDMUX_CONNECTION_ABANDONED,
};

static const struct rdmux_connection_data no_data = { "", 0 };

static struct rdmux_list listeners = RDMUX_LIST_INIT(listeners);
static void *listeners_by_name;
static struct rdmux_endpoint door;
static uint64_t door_incarnation;

static int compare_listeners(const void *left, const void *right)
{
	const struct rdmux_listener *a = left, *b = right;
	uint64_t name_a = rdmux_dialogue_name(a->space, a->port);
	uint64_t name_b = rdmux_dialogue_name(b->space, b->port);

	if (name_a != name_b)
		return name_a < name_b ? -1 : 1;
	return (a->incarnation > b->incarnation) - (a->incarnation < b->incarnation);
}

static struct rdmux_listener *find_listener(uint64_t name)
{
	const struct rdmux_listener key = { .space = (uint32_t)(name >> 16),
					    .port = (uint16_t)name,
					    .incarnation = door_incarnation };
	struct rdmux_listener **found = tfind(&key, &listeners_by_name, compare_listeners);

	return found ? *found : NULL;
}

const struct rdmux_listener *rdmux_listener_oldest(void)
{
	rdmux_list_for_each(node, &listeners) {
		const struct rdmux_listener *listener =
			rdmux_container_of(node, struct rdmux_listener, node);

		if (listener->incarnation == rdmux_engine_identity()->incarnation)
			return listener;
	}
	return NULL;
}

static void leave_backlog(struct rdmux_dialogue *dialogue)
{
	if (dialogue->listener) {
		dialogue->listener->unanswered_count--;
		dialogue->listener = NULL;
		rdmux_list_remove(&dialogue->backlog);
	}
}

static void ended(struct rdmux_dialogue *dialogue, enum rdmux_connection_event why)
{
	if (dialogue->state == ENDED)
		return;
	dialogue->state = ENDED;
	dialogue->connection->event(dialogue->connection, why, no_data);
}

static void attach(struct rdmux_connection *connection, struct rdmux_dialogue *dialogue,
		   enum state state)
{
	connection->dialogue = dialogue;
	dialogue->connection = connection;
	dialogue->state = state;
	dialogue->ended = ended;
}

static bool hear_request(const struct rdmux_message *message, struct rdmux_connection_data data,
			 struct rdmux_syndrome *refusal)
{
	struct rdmux_listener *listener = find_listener(message->tag);

	if (!listener || !(message->marks & RDMUX_STEP_FROM_ACTIVE) || rdmux_dialogue_find(message))
		return rdmux_refuse(refusal, RDMUX_REFUSAL_NO_LISTENER, 0);
	if (listener->unanswered_count >= RDMUX_BACKLOG_MAX ||
	    (listener->backlog && listener->unanswered_count >= listener->backlog))
		return rdmux_refuse(refusal, RDMUX_REFUSAL_BACKLOG_FULL, 0);

	struct rdmux_dialogue *dialogue = rdmux_dialogue_join(message);
	if (!dialogue)
		return rdmux_refuse(refusal, RDMUX_REASON_NO_MEMORY, 0);
	/* Before the callback, which may close the listener. */
	dialogue->listener = listener;
	rdmux_list_append(&listener->unanswered, &dialogue->backlog);
	listener->unanswered_count++;

	struct rdmux_connection *connection = listener->request(listener, message->from, data);
	if (!connection) {
		leave_backlog(dialogue);
		rdmux_dialogue_release(dialogue);
		return rdmux_refuse(refusal, RDMUX_REFUSAL_NO_LISTENER, 0);
	}
	connection->peer = *message->from;
	attach(connection, dialogue, REQUESTED);
	return true;
}

/* A step that crossed our own last one, or is out of turn, is dropped. */
static void hear_step(const struct rdmux_message *message, enum rdmux_step step,
		      struct rdmux_connection_data data)
{
	struct rdmux_dialogue *dialogue = rdmux_dialogue_find(message);

	if (!dialogue || after_hearing[dialogue->state][step] == OUT_OF_TURN)
		return;
	dialogue->state = after_hearing[dialogue->state][step];
	dialogue->connection->peer = *message->from;
	dialogue->connection->event(dialogue->connection, event_of[step], data);
}

/* Every step is small enough to be at hand, so it is dealt with here and lands nowhere. */
static bool hear(struct rdmux_endpoint *endpoint, const struct rdmux_message *message,
		 struct rdmux_scatter_list *scatter, struct rdmux_syndrome *refusal)
{
	rdmux_engine_exclude();

	unsigned step = message->marks & ~RDMUX_STEP_FROM_ACTIVE;
	struct rdmux_connection_data data = no_data;
	uint8_t copy[RDMUX_CONNECTION_DATA_MAX];

	if (message->operation != RDMUX_SEND || step >= RDMUX_STEPS ||
	    message->length > sizeof(copy) || (message->length && !message->payload))
		return rdmux_refuse(refusal, RDMUX_REASON_UNSUPPORTED, 0);
	/* The payload may lie in the peer's ring, where it could change under a check. */
	if (message->length) {
		data.bytes = memcpy(copy, message->payload, message->length);
		data.length = message->length;
	}
	if (step == RDMUX_STEP_REQUEST)
		return hear_request(message, data, refusal);
	hear_step(message, step, data);
	return true;
}

static void heard(struct rdmux_endpoint *endpoint, const struct rdmux_message *message,
		  uintptr_t cookie)
{
}

static int open_door(void)
{
	static const struct rdmux_endpoint_ops ops = { .accept = hear, .deliver = heard };
	static const struct rdmux_qpc qpc = { .state = RDMUX_QPC_OPEN,
					      .service = RDMUX_SERVICE_CONNECTION };
	uint64_t incarnation = rdmux_engine_identity()->incarnation;

	if (!incarnation)
		return -ENOTCONN;
	if (door_incarnation == incarnation)
		return 0;
	if (door_incarnation)
		rdmux_endpoint_close(&door);
	door_incarnation = 0;

	int error = rdmux_endpoint_open(&door, &ops, RDMUX_ENDPOINT_CONNECTIONS);
	if (error)
		return error;
	rdmux_endpoint_set_qpc(&door, &qpc);
	door_incarnation = incarnation;
	return 0;
}

static void show_listener(struct rdmux_listener *listener)
{
	struct rdmux_status_description description = { .type = "listener", .state = "listening" };

	rdmux_status_text(description.interface, "%s",
			  listener->space == RDMUX_SPACE_LIBFABRIC ? "libfabric" : "rdma_cm");
	rdmux_status_text(description.name, "port %u", listener->port);
	listener->shown = rdmux_status_endpoint_open();
	rdmux_status_describe(listener->shown, &description);
}

int rdmux_listener_open(struct rdmux_listener *listener)
{
	int error = open_door();

	if (error)
		return error;
	if (find_listener(rdmux_dialogue_name(listener->space, listener->port)))
		return -EADDRINUSE;
	listener->incarnation = door_incarnation;
	if (!tsearch(listener, &listeners_by_name, compare_listeners)) {
		listener->incarnation = 0;
		return -ENOMEM;
	}
	listener->unanswered_count = 0;
	rdmux_list_init(&listener->unanswered);
	rdmux_list_append(&listeners, &listener->node);
	show_listener(listener);
	return 0;
}

void rdmux_listener_close(struct rdmux_listener *listener)
{
	if (!listener->incarnation)
		return;
	tdelete(listener, &listeners_by_name, compare_listeners);
	listener->incarnation = 0;
	rdmux_list_remove(&listener->node);
	rdmux_status_endpoint_close(listener->shown);
	rdmux_list_for_each(node, &listener->unanswered)
		leave_backlog(rdmux_container_of(node, struct rdmux_dialogue, backlog));
}

int rdmux_connection_connect(struct rdmux_connection *connection, const struct in6_addr *host,
			     uint32_t space, uint16_t port, const void *data, size_t length)
{
	if (length > RDMUX_CONNECTION_DATA_MAX)
		return -EMSGSIZE;
	if (connection->dialogue)
		return -EINVAL;

	int error = open_door();
	if (error)
		return error;

	struct rdmux_dialogue *dialogue =
		rdmux_dialogue_begin(host, space, port, connection->patience,
				     (struct rdmux_connection_data){ data, length });
	if (!dialogue)
		return -ENOMEM;
	attach(connection, dialogue, CONNECTING);
	return 0;
}

static int say(struct rdmux_connection *connection, enum rdmux_step step, const void *data,
	       size_t length)
{
	struct rdmux_dialogue *dialogue = connection->dialogue;

	if (length > RDMUX_CONNECTION_DATA_MAX)
		return -EMSGSIZE;
	if (!dialogue || dialogue->state == ENDED || rdmux_dialogue_is_inherited(dialogue))
		return -ENOTCONN;
	if (after_sending[dialogue->state][step] == OUT_OF_TURN)
		return -EINVAL;
	dialogue->state = after_sending[dialogue->state][step];
	leave_backlog(dialogue);
	rdmux_dialogue_send(dialogue, step, (struct rdmux_connection_data){ data, length });
	return 0;
}

int rdmux_connection_accept(struct rdmux_connection *connection, const void *data, size_t length)
{
	return say(connection, RDMUX_STEP_ACCEPT, data, length);
}

int rdmux_connection_reject(struct rdmux_connection *connection, const void *data, size_t length)
{
	return say(connection, RDMUX_STEP_REJECT, data, length);
}

int rdmux_connection_establish(struct rdmux_connection *connection, const void *data, size_t length)
{
	return say(connection, RDMUX_STEP_ESTABLISH, data, length);
}

int rdmux_connection_disconnect(struct rdmux_connection *connection, const void *data,
				size_t length)
{
	return say(connection, RDMUX_STEP_DISCONNECT, data, length);
}

void rdmux_connection_claim(struct rdmux_connection *connection)
{
	if (connection->dialogue)
		leave_backlog(connection->dialogue);
}

void rdmux_connection_close(struct rdmux_connection *connection)
{
	struct rdmux_dialogue *dialogue = connection->dialogue;

	if (!dialogue)
		return;
	if (say(connection, RDMUX_STEP_ABANDON, NULL, 0))
		say(connection, RDMUX_STEP_DISCONNECT, NULL, 0);
	leave_backlog(dialogue);
	dialogue->state = ENDED;
	dialogue->connection = NULL;
	connection->dialogue = NULL;
	rdmux_dialogue_release(dialogue);
}

const char *rdmux_connection_event_text(enum rdmux_connection_event event)
{
	static const char *const texts[] = {
		[RDMUX_CONNECTION_ACCEPTED] = "the peer accepted",
		[RDMUX_CONNECTION_ESTABLISHED] = "the connection is established",
		[RDMUX_CONNECTION_DISCONNECTED] = "the connection was ended",
		[RDMUX_CONNECTION_REJECTED] = "the peer's program rejected it",
		[RDMUX_CONNECTION_ABANDONED] = "the peer's program gave it up without an answer",
		[RDMUX_CONNECTION_NO_LISTENER] =
			"nobody listens there; start the server first, as the same user and on the "
			"same fabric",
		[RDMUX_CONNECTION_BACKLOG_FULL] = "the listener's backlog stayed full for a "
						  "minute; its program is not taking "
						  "requests",
		[RDMUX_CONNECTION_UNREACHABLE] = "the host cannot be reached; between hosts both "
						 "sides need --listen and the "
						 "same --key",
		[RDMUX_CONNECTION_PEER_GONE] =
			"the peer's process has ended, or the link to it has",
	};

	return texts[event];
}
