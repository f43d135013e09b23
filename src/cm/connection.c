#include "cm/connection.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "cm/dialogue.h"
#include "runtime/engine.h"
#include "runtime/status.h"
#include "util/clock.h"

/* A request that finds a full backlog, or no listener, rests ever longer, and then gives up. */
#define REST_SHORTEST RDMUX_MILLISECOND
#define REST_LONGEST (100 * RDMUX_MILLISECOND)
#define BACKLOG_TIMEOUT (60 * RDMUX_SECOND)

/* Closed dialogues whose peers have yet to take the last step. Beyond this the oldest go. */
#define LINGERING_MAX 4096

/* The longest dialogue is request, establish, disconnect. */
#define LETTERS 3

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

struct letter {
	struct rdmux_request request;
	struct iovec iov;
	uint8_t bytes[RDMUX_CONNECTION_DATA_MAX];
};

/* The engine's part of a connection. It outlives the close until its last step has arrived. */
struct rdmux_dialogue {
	struct rdmux_connection *connection; /* NULL once that is closed */
	enum state state;
	struct rdmux_listener *listener; /* whose backlog it is in */
	struct rdmux_list backlog, lingering;
	struct rdmux_hash_entry hashed; /* by number, while it is listed */
	uint64_t number, generation;
	bool active, listed, resting;
	bool over; /* it has failed, or its RDMUX_STEP_DISCONNECT has arrived */
	enum rdmux_connection_event why;
	uint64_t rested;
	struct in6_addr host;
	struct rdmux_resolver resolver;
	struct rdmux_channel channel;
	struct rdmux_task task;
	struct rdmux_timer timer;
	unsigned letter_count;
	struct letter letters[LETTERS];
};

static const struct rdmux_connection_data no_data = { "", 0 };

static struct rdmux_list listeners = RDMUX_LIST_INIT(listeners);
static struct rdmux_hash_table listeners_by_name = RDMUX_HASH_TABLE_INIT(listeners_by_name);
static struct rdmux_endpoint gsi;
static uint64_t gsi_generation;
static struct rdmux_lock channels_lock;
static struct rdmux_hash_table listed = RDMUX_HASH_TABLE_INIT(listed);
static struct rdmux_list lingering = RDMUX_LIST_INIT(lingering);
static unsigned lingering_count;
static uint64_t begun;

static struct rdmux_listener *find_listener(uint64_t name)
{
	rdmux_list_for_each(node, rdmux_hash_table_bucket(&listeners_by_name, name)) {
		struct rdmux_listener *listener =
			rdmux_container_of(node, struct rdmux_listener, hashed.node);

		if (listener->hashed.key == name && listener->generation == gsi_generation)
			return listener;
	}
	return NULL;
}

const struct rdmux_listener *rdmux_listener_oldest(void)
{
	rdmux_list_for_each(node, &listeners) {
		const struct rdmux_listener *listener =
			rdmux_container_of(node, struct rdmux_listener, node);

		if (listener->generation == rdmux_engine_identity()->generation)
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

static bool is_inherited(const struct rdmux_dialogue *dialogue)
{
	return dialogue->generation != rdmux_engine_identity()->generation;
}

static struct rdmux_dialogue *find_dialogue(const struct rdmux_message *message)
{
	rdmux_list_for_each(node, rdmux_hash_table_bucket(&listed, message->data)) {
		struct rdmux_dialogue *dialogue =
			rdmux_container_of(node, struct rdmux_dialogue, hashed.node);

		if (dialogue->number == message->data && !is_inherited(dialogue) &&
		    dialogue->active == !(message->marks & RDMUX_STEP_FROM_ACTIVE) &&
		    !rdmux_address_compare(&dialogue->channel.peer, message->from))
			return dialogue;
	}
	return NULL;
}

static void part(struct rdmux_dialogue *dialogue)
{
	if (dialogue->listed) {
		dialogue->listed = false;
		rdmux_hash_table_remove(&listed, &dialogue->hashed);
		rdmux_lock(&channels_lock);
		rdmux_channel_close(&dialogue->channel);
		rdmux_unlock(&channels_lock);
	}
}

static void destroy(struct rdmux_dialogue *dialogue)
{
	if (!rdmux_list_empty(&dialogue->lingering)) {
		rdmux_list_remove(&dialogue->lingering);
		lingering_count--;
	}
	part(dialogue);
	rdmux_name_cancel(&dialogue->resolver);
	rdmux_timer_stop(&dialogue->timer);
	rdmux_task_cancel(&dialogue->task);
	free(dialogue);
}

static void post(struct rdmux_dialogue *dialogue, struct letter *letter)
{
	rdmux_lock(&channels_lock);
	rdmux_channel_post(&dialogue->channel, &letter->request);
	rdmux_unlock(&channels_lock);
}

/* The channel's callbacks hold its lock, so what they find out is acted on here. */
static void follow_up(struct rdmux_task *task)
{
	struct rdmux_dialogue *dialogue = rdmux_container_of(task, struct rdmux_dialogue, task);

	if (!dialogue->connection) {
		if (rdmux_channel_idle(&dialogue->channel))
			destroy(dialogue);
		return;
	}
	rdmux_timer_stop(&dialogue->timer);
	rdmux_name_cancel(&dialogue->resolver);
	if (dialogue->state != ENDED) {
		dialogue->state = ENDED;
		dialogue->connection->event(dialogue->connection, dialogue->why, no_data);
	}
}

static void end(struct rdmux_dialogue *dialogue, enum rdmux_connection_event why)
{
	if (!dialogue->over) {
		dialogue->over = true;
		dialogue->why = why;
		rdmux_task_defer(&dialogue->task);
	}
}

static int look_up(struct rdmux_dialogue *dialogue)
{
	uint64_t name = dialogue->letters[0].request.tag;

	return rdmux_name_resolve(&dialogue->resolver, &dialogue->host, name >> 16, (uint16_t)name);
}

/* From the start, since the name may have changed hands. */
static void repeat_request(struct rdmux_timer *timer)
{
	struct rdmux_dialogue *dialogue = rdmux_container_of(timer, struct rdmux_dialogue, timer);

	dialogue->resting = false;
	part(dialogue);
	if (look_up(dialogue))
		end(dialogue, RDMUX_CONNECTION_UNREACHABLE);
}

static void rest(struct rdmux_dialogue *dialogue, enum rdmux_connection_event why)
{
	uint64_t delay = RDMUX_MIN(REST_SHORTEST + dialogue->rested / 2, REST_LONGEST);

	if (dialogue->rested >= (why == RDMUX_CONNECTION_NO_LISTENER ? dialogue->connection->timeout
								     : BACKLOG_TIMEOUT)) {
		end(dialogue, why);
		return;
	}
	dialogue->rested += delay;
	dialogue->resting = true;
	rdmux_timer_start(&dialogue->timer, delay);
}

static void request_failed(struct rdmux_dialogue *dialogue, enum rdmux_reason reason)
{
	switch (reason) {
	case RDMUX_REFUSAL_BACKLOG_FULL:
	case RDMUX_REASON_NO_MEMORY:
		rest(dialogue, RDMUX_CONNECTION_BACKLOG_FULL);
		break;
	case RDMUX_REASON_UNREACHABLE:
	case RDMUX_REASON_LINK_SILENT:
	case RDMUX_REASON_PORT_DOWN:
	case RDMUX_REASON_PEER_PORT_DOWN:
	case RDMUX_REASON_CUT:
		end(dialogue, RDMUX_CONNECTION_UNREACHABLE);
		break;
	case RDMUX_REASON_PEER_GONE:
		end(dialogue, RDMUX_CONNECTION_PEER_GONE);
		break;
	default:
		rest(dialogue, RDMUX_CONNECTION_NO_LISTENER);
	}
}

static void letter_done(struct rdmux_channel *channel, struct rdmux_request *request,
			const struct rdmux_syndrome *failure)
{
	struct rdmux_dialogue *dialogue =
		rdmux_container_of(channel, struct rdmux_dialogue, channel);
	enum rdmux_step step = request->marks & ~RDMUX_STEP_FROM_ACTIVE;
	/* The peer may wait for it with no time-out, and drops a step that it hears twice. */
	bool again = failure && failure->reason == RDMUX_REASON_LINK_SILENT &&
		     step != RDMUX_STEP_REQUEST;

	if (again) {
		channel->steadfast = true;
		rdmux_channel_post(channel, request);
	}
	if (!dialogue->connection)
		rdmux_task_defer(&dialogue->task);
	else if (step == RDMUX_STEP_DISCONNECT)
		end(dialogue, RDMUX_CONNECTION_DISCONNECTED);
	else if (failure && step == RDMUX_STEP_REQUEST)
		request_failed(dialogue, failure->reason);
	else if (failure && !again)
		end(dialogue, RDMUX_CONNECTION_PEER_GONE);
}

static void peer_lost(struct rdmux_channel *channel)
{
	end(rdmux_container_of(channel, struct rdmux_dialogue, channel),
	    RDMUX_CONNECTION_PEER_GONE);
}

static struct rdmux_dialogue *create(bool active, uint64_t number)
{
	static const struct rdmux_channel_ops ops = { .complete = letter_done,
						      .peer_lost = peer_lost };
	struct rdmux_dialogue *dialogue = calloc(1, sizeof(*dialogue));

	if (!dialogue)
		return NULL;
	dialogue->active = active;
	dialogue->state = active ? CONNECTING : REQUESTED;
	dialogue->number = number;
	dialogue->generation = rdmux_engine_identity()->generation;
	dialogue->channel.ops = &ops;
	dialogue->channel.lock = &channels_lock;
	dialogue->channel.endpoint = RDMUX_ENDPOINT_CONNECTIONS;
	dialogue->channel.source = RDMUX_ENDPOINT_CONNECTIONS;
	dialogue->channel.service = RDMUX_SERVICE_CONNECTION;
	rdmux_list_init(&dialogue->backlog);
	rdmux_list_init(&dialogue->lingering);
	rdmux_task_init(&dialogue->task, follow_up);
	rdmux_timer_init(&dialogue->timer, repeat_request);
	return dialogue;
}

static void meet(struct rdmux_dialogue *dialogue, const struct rdmux_address *peer)
{
	dialogue->channel.peer = *peer;
	rdmux_hash_table_add(&listed, &dialogue->hashed, dialogue->number);
	dialogue->listed = true;
	rdmux_channel_open(&dialogue->channel);
}

static struct letter *write_letter(struct rdmux_dialogue *dialogue, enum rdmux_step step,
				   const void *data, size_t length)
{
	assert(dialogue->letter_count < LETTERS);
	struct letter *letter = &dialogue->letters[dialogue->letter_count++];

	if (length)
		memcpy(letter->bytes, data, length);
	letter->iov = (struct iovec){ letter->bytes, length };
	letter->request = (struct rdmux_request){
		.operation = RDMUX_SEND,
		.marks = step | (dialogue->active ? RDMUX_STEP_FROM_ACTIVE : 0),
		.iov = &letter->iov,
		.iov_count = length ? 1 : 0,
		.length = length,
		.data = dialogue->number,
	};
	return letter;
}

static void resolved(struct rdmux_resolver *resolver, int error,
		     const struct rdmux_address *address)
{
	struct rdmux_dialogue *dialogue =
		rdmux_container_of(resolver, struct rdmux_dialogue, resolver);

	if (!error) {
		meet(dialogue, address);
		post(dialogue, &dialogue->letters[0]);
	} else if (error == -ECONNREFUSED) {
		rest(dialogue, RDMUX_CONNECTION_NO_LISTENER);
	} else {
		end(dialogue, RDMUX_CONNECTION_UNREACHABLE);
	}
}

static bool hear_request(const struct rdmux_message *message, struct rdmux_connection_data data,
			 struct rdmux_syndrome *refusal)
{
	struct rdmux_listener *listener = find_listener(message->tag);

	if (!listener || !(message->marks & RDMUX_STEP_FROM_ACTIVE) || find_dialogue(message))
		return rdmux_refuse(refusal, RDMUX_REFUSAL_NO_LISTENER, 0);
	if (listener->unanswered_count >= RDMUX_BACKLOG_MAX ||
	    (listener->backlog && listener->unanswered_count >= listener->backlog))
		return rdmux_refuse(refusal, RDMUX_REFUSAL_BACKLOG_FULL, 0);

	struct rdmux_dialogue *dialogue = create(false, message->data);
	if (!dialogue)
		return rdmux_refuse(refusal, RDMUX_REASON_NO_MEMORY, 0);
	meet(dialogue, message->from);
	/* So that we hear of the peer's death while the request waits for its answer. */
	rdmux_lock(&channels_lock);
	rdmux_channel_connect(&dialogue->channel);
	rdmux_unlock(&channels_lock);
	/* Before the callback, which may close the listener. */
	dialogue->listener = listener;
	rdmux_list_append(&listener->unanswered, &dialogue->backlog);
	listener->unanswered_count++;

	struct rdmux_connection *connection = listener->request(listener, message->from, data);
	if (!connection) {
		leave_backlog(dialogue);
		destroy(dialogue);
		return rdmux_refuse(refusal, RDMUX_REFUSAL_NO_LISTENER, 0);
	}
	connection->peer = *message->from;
	connection->dialogue = dialogue;
	dialogue->connection = connection;
	return true;
}

/* A step that crossed our own last one, or is out of turn, is dropped. */
static void hear_step(const struct rdmux_message *message, enum rdmux_step step,
		      struct rdmux_connection_data data)
{
	struct rdmux_dialogue *dialogue = find_dialogue(message);

	if (!dialogue || after_hearing[dialogue->state][step] == OUT_OF_TURN)
		return;
	dialogue->state = after_hearing[dialogue->state][step];
	dialogue->connection->peer = *message->from;
	dialogue->connection->event(dialogue->connection, event_of[step], data);
}

/* Every step is small enough to be at hand, so it is dealt with here, with no scatter list. */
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

static int open_gsi(void)
{
	static const struct rdmux_endpoint_ops ops = { .accept = hear, .deliver = heard };
	static const struct rdmux_qpc qpc = { .state = RDMUX_QPC_OPEN,
					      .service = RDMUX_SERVICE_CONNECTION };
	uint64_t generation = rdmux_engine_identity()->generation;

	if (!generation)
		return -ENOTCONN;
	if (gsi_generation == generation)
		return 0;
	if (gsi_generation)
		rdmux_endpoint_close(&gsi);
	gsi_generation = 0;

	int error = rdmux_endpoint_open(&gsi, &ops, RDMUX_ENDPOINT_CONNECTIONS);
	if (error)
		return error;
	rdmux_endpoint_set_qpc(&gsi, &qpc);
	gsi_generation = generation;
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
	uint64_t name = rdmux_dialogue_name(listener->space, listener->port);
	int error = open_gsi();

	if (error)
		return error;
	if (find_listener(name))
		return -EADDRINUSE;
	listener->generation = gsi_generation;
	rdmux_hash_table_add(&listeners_by_name, &listener->hashed, name);
	listener->unanswered_count = 0;
	rdmux_list_init(&listener->unanswered);
	rdmux_list_append(&listeners, &listener->node);
	show_listener(listener);
	return 0;
}

void rdmux_listener_close(struct rdmux_listener *listener)
{
	if (!listener->generation)
		return;
	rdmux_hash_table_remove(&listeners_by_name, &listener->hashed);
	listener->generation = 0;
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

	int error = open_gsi();
	if (error)
		return error;

	/* Counting from the generation keeps clear of the slot's earlier holders. */
	struct rdmux_dialogue *dialogue = create(true, gsi_generation + ++begun);
	if (!dialogue)
		return -ENOMEM;
	write_letter(dialogue, RDMUX_STEP_REQUEST, data, length)->request.tag =
		rdmux_dialogue_name(space, port);
	dialogue->connection = connection;
	dialogue->resolver.done = resolved;
	dialogue->host = *host;
	if (look_up(dialogue)) {
		free(dialogue);
		return -ENOMEM;
	}
	connection->dialogue = dialogue;
	return 0;
}

static int say(struct rdmux_connection *connection, enum rdmux_step step, const void *data,
	       size_t length)
{
	struct rdmux_dialogue *dialogue = connection->dialogue;

	if (length > RDMUX_CONNECTION_DATA_MAX)
		return -EMSGSIZE;
	if (!dialogue || dialogue->state == ENDED || is_inherited(dialogue))
		return -ENOTCONN;
	if (after_sending[dialogue->state][step] == OUT_OF_TURN)
		return -EINVAL;
	dialogue->state = after_sending[dialogue->state][step];
	leave_backlog(dialogue);
	/* Otherwise the peer cannot have heard of the dialogue, or will hear no more. */
	if (dialogue->listed && !dialogue->resting && !dialogue->over)
		post(dialogue, write_letter(dialogue, step, data, length));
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
	if (!dialogue->listed || is_inherited(dialogue) || rdmux_channel_idle(&dialogue->channel)) {
		destroy(dialogue);
		return;
	}
	rdmux_list_append(&lingering, &dialogue->lingering);
	if (++lingering_count > LINGERING_MAX)
		destroy(rdmux_container_of(lingering.next, struct rdmux_dialogue, lingering));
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
