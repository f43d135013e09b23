/*
 * dialogue.h: carries the steps of one connection to its peer, in order. Private to connection.c,
 * which gives them their meaning.
 *
 * Ownership: a dialogue is its connection's until released; it frees itself when its last step
 *            has arrived.
 * Threading: hold the engine lock.
 */
#ifndef RDMUX_CM_DIALOGUE_H
#define RDMUX_CM_DIALOGUE_H

#include "cm/connection.h"
#include "core/channel.h"
#include "core/endpoint.h"
#include "net/name.h"

/*
 * On the wire, a step is a send to RDMUX_ENDPOINT_CONNECTIONS. Its marks are the step, with
 * RDMUX_STEP_FROM_ACTIVE if that side sent it; its data is the number that the active side gave the
 * dialogue; the tag of a request is the name.
 */
enum rdmux_step {
	RDMUX_STEP_REQUEST,
	RDMUX_STEP_ACCEPT,
	RDMUX_STEP_REJECT,
	RDMUX_STEP_ESTABLISH,
	RDMUX_STEP_DISCONNECT,
	RDMUX_STEP_ABANDON,
	RDMUX_STEPS
};

#define RDMUX_STEP_FROM_ACTIVE 0x100

/* A request is refused with one of these, so that its target keeps nothing. */
#define RDMUX_REFUSAL_NO_LISTENER RDMUX_REASON_UNSUPPORTED
#define RDMUX_REFUSAL_BACKLOG_FULL RDMUX_REASON_NO_RECEIVE

/* The longest dialogue is request, establish, disconnect. */
#define RDMUX_DIALOGUE_LETTERS 3

static inline uint64_t rdmux_dialogue_name(uint32_t space, uint16_t port)
{
	return (uint64_t)space << 16 | port;
}

struct rdmux_letter {
	struct rdmux_request request;
	struct iovec iov;
	uint8_t bytes[RDMUX_CONNECTION_DATA_MAX];
};

struct rdmux_dialogue {
	/* connection.c's. */
	struct rdmux_connection *connection;
	uint8_t state;
	struct rdmux_listener *listener; /* whose backlog it is in */
	struct rdmux_list backlog;
	/* The dialogue has failed, or its RDMUX_STEP_DISCONNECT has arrived. May release it. */
	void (*ended)(struct rdmux_dialogue *dialogue, enum rdmux_connection_event why);

	uint64_t number, incarnation;
	bool active, listed, released;
	bool over; /* ended() is due, or done */
	bool resting;
	enum rdmux_connection_event why;
	uint64_t rested, patience;
	struct in6_addr host;
	struct rdmux_resolver resolver;
	struct rdmux_channel channel;
	struct rdmux_task task;
	struct rdmux_timer timer;
	struct rdmux_list lingering;
	unsigned letter_count;
	struct rdmux_letter letters[RDMUX_DIALOGUE_LETTERS];
};

/* The active side: looks the name up and sends the request. NULL without memory. */
struct rdmux_dialogue *rdmux_dialogue_begin(const struct in6_addr *host, uint32_t space,
					    uint16_t port, uint64_t patience,
					    struct rdmux_connection_data data);

/* The passive side of a request for which rdmux_dialogue_find has nothing. NULL without memory. */
struct rdmux_dialogue *rdmux_dialogue_join(const struct rdmux_message *request);

struct rdmux_dialogue *rdmux_dialogue_find(const struct rdmux_message *message);

bool rdmux_dialogue_is_inherited(const struct rdmux_dialogue *dialogue);

/* Does nothing if the peer cannot have heard of the dialogue. */
void rdmux_dialogue_send(struct rdmux_dialogue *dialogue, enum rdmux_step step,
			 struct rdmux_connection_data data);

void rdmux_dialogue_release(struct rdmux_dialogue *dialogue);

#endif
