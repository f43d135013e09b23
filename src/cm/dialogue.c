#include "cm/dialogue.h"

#include <assert.h>
#include <errno.h>
#include <search.h>
#include <stdlib.h>

#include "runtime/engine.h"
#include "util/clock.h"

/* A request that finds a full backlog, or no listener, rests ever longer, and then gives up. */
#define REST_SHORTEST RDMUX_MILLISECOND
#define REST_LONGEST (100 * RDMUX_MILLISECOND)
#define BACKLOG_PATIENCE (60 * RDMUX_SECOND)

/* Released dialogues whose peers have yet to take the last step. Beyond this the oldest go. */
#define LINGERING_MAX 4096

static struct rdmux_lock channels_lock;
static void *listed;
static struct rdmux_list lingering = RDMUX_LIST_INIT(lingering);
static unsigned lingering_count;
static uint64_t begun;

static int compare(const void *left, const void *right)
{
	const struct rdmux_dialogue *a = left;
	const struct rdmux_dialogue *b = right;

	if (a->number != b->number)
		return a->number < b->number ? -1 : 1;
	if (a->incarnation != b->incarnation)
		return a->incarnation < b->incarnation ? -1 : 1;
	if (a->active != b->active)
		return a->active - b->active;
	return rdmux_address_compare(&a->channel.peer, &b->channel.peer);
}

struct rdmux_dialogue *rdmux_dialogue_find(const struct rdmux_message *message)
{
	static struct rdmux_dialogue key;

	key.number = message->data;
	key.incarnation = rdmux_engine_identity()->incarnation;
	key.active = !(message->marks & RDMUX_STEP_FROM_ACTIVE);
	key.channel.peer = *message->from;

	struct rdmux_dialogue **found = tfind(&key, &listed, compare);
	return found ? *found : NULL;
}

bool rdmux_dialogue_is_inherited(const struct rdmux_dialogue *dialogue)
{
	return dialogue->incarnation != rdmux_engine_identity()->incarnation;
}

static void part(struct rdmux_dialogue *dialogue)
{
	if (dialogue->listed) {
		dialogue->listed = false;
		tdelete(dialogue, &listed, compare);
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

static void post(struct rdmux_dialogue *dialogue, struct rdmux_letter *letter)
{
	rdmux_lock(&channels_lock);
	rdmux_channel_post(&dialogue->channel, &letter->request);
	rdmux_unlock(&channels_lock);
}

/* The channel's callbacks hold its lock, so what they find out is acted on here. */
static void follow_up(struct rdmux_task *task)
{
	struct rdmux_dialogue *dialogue = rdmux_container_of(task, struct rdmux_dialogue, task);

	if (!dialogue->released) {
		rdmux_timer_stop(&dialogue->timer);
		rdmux_name_cancel(&dialogue->resolver);
		dialogue->ended(dialogue, dialogue->why);
	} else if (rdmux_channel_idle(&dialogue->channel)) {
		destroy(dialogue);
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

	if (dialogue->rested >=
	    (why == RDMUX_CONNECTION_NO_LISTENER ? dialogue->patience : BACKLOG_PATIENCE)) {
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
	if (dialogue->released)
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
	dialogue->number = number;
	dialogue->incarnation = rdmux_engine_identity()->incarnation;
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

static bool meet(struct rdmux_dialogue *dialogue, const struct rdmux_address *peer)
{
	dialogue->channel.peer = *peer;
	if (!tsearch(dialogue, &listed, compare))
		return false;
	dialogue->listed = true;
	rdmux_channel_open(&dialogue->channel);
	return true;
}

static struct rdmux_letter *write_letter(struct rdmux_dialogue *dialogue, enum rdmux_step step,
					 struct rdmux_connection_data data)
{
	assert(dialogue->letter_count < RDMUX_DIALOGUE_LETTERS);
	struct rdmux_letter *letter = &dialogue->letters[dialogue->letter_count++];

	if (data.length)
		memcpy(letter->bytes, data.bytes, data.length);
	letter->iov = (struct iovec){ letter->bytes, data.length };
	letter->request = (struct rdmux_request){
		.operation = RDMUX_SEND,
		.marks = step | (dialogue->active ? RDMUX_STEP_FROM_ACTIVE : 0),
		.iov = &letter->iov,
		.iov_count = data.length ? 1 : 0,
		.length = data.length,
		.data = dialogue->number,
	};
	return letter;
}

static void resolved(struct rdmux_resolver *resolver, int error,
		     const struct rdmux_address *address)
{
	struct rdmux_dialogue *dialogue =
		rdmux_container_of(resolver, struct rdmux_dialogue, resolver);

	if (!error && meet(dialogue, address))
		post(dialogue, &dialogue->letters[0]);
	else if (error == -ECONNREFUSED)
		rest(dialogue, RDMUX_CONNECTION_NO_LISTENER);
	else
		end(dialogue, RDMUX_CONNECTION_UNREACHABLE);
}

struct rdmux_dialogue *rdmux_dialogue_begin(const struct in6_addr *host, uint32_t space,
					    uint16_t port, uint64_t patience,
					    struct rdmux_connection_data data)
{
	/* Counting from the incarnation keeps clear of the slot's earlier holders. */
	struct rdmux_dialogue *dialogue =
		create(true, rdmux_engine_identity()->incarnation + ++begun);

	if (!dialogue)
		return NULL;
	write_letter(dialogue, RDMUX_STEP_REQUEST, data)->request.tag =
		rdmux_dialogue_name(space, port);
	dialogue->resolver.done = resolved;
	dialogue->host = *host;
	dialogue->patience = patience;
	if (look_up(dialogue)) {
		free(dialogue);
		return NULL;
	}
	return dialogue;
}

struct rdmux_dialogue *rdmux_dialogue_join(const struct rdmux_message *request)
{
	struct rdmux_dialogue *dialogue = create(false, request->data);

	if (!dialogue || !meet(dialogue, request->from)) {
		free(dialogue);
		return NULL;
	}
	/* So that we hear of the peer's death while the request waits for its answer. */
	rdmux_lock(&channels_lock);
	rdmux_channel_connect(&dialogue->channel);
	rdmux_unlock(&channels_lock);
	return dialogue;
}

void rdmux_dialogue_send(struct rdmux_dialogue *dialogue, enum rdmux_step step,
			 struct rdmux_connection_data data)
{
	if (dialogue->listed && !dialogue->resting && !dialogue->over)
		post(dialogue, write_letter(dialogue, step, data));
}

void rdmux_dialogue_release(struct rdmux_dialogue *dialogue)
{
	if (!dialogue->listed || rdmux_dialogue_is_inherited(dialogue) ||
	    rdmux_channel_idle(&dialogue->channel)) {
		destroy(dialogue);
		return;
	}
	dialogue->released = true;
	rdmux_list_append(&lingering, &dialogue->lingering);
	if (++lingering_count > LINGERING_MAX)
		destroy(rdmux_container_of(lingering.next, struct rdmux_dialogue, lingering));
}
