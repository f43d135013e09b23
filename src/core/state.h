/*
 * state.h: what befalls a channel, for the rest of the engine. Hold the channel's lock, and the
 * engine lock unless it says otherwise. Any of these may call the front end, which may close it.
 */
#ifndef RDMUX_CORE_STATE_H
#define RDMUX_CORE_STATE_H

#include "core/channel.h"
#include "debug/hook.h"
#include "util/clock.h"

/* For how long an unreliable channel waits for a receiver that is busy or does not answer. */
#define RDMUX_DATAGRAM_GRACE (500 * RDMUX_MILLISECOND)

enum rdmux_channel_state {
	RDMUX_CHANNEL_CLOSED,
	RDMUX_CHANNEL_READY,
	RDMUX_CHANNEL_PAUSED,  /* the timer tries again */
	RDMUX_CHANNEL_FAILING, /* the task fails the oldest request */
	RDMUX_CHANNEL_DOOMED,  /* the timer fails all requests */
};

/* Queues a request that has been numbered, and starts it if it can. Needs no engine lock. */
void rdmux_channel_enqueue(struct rdmux_channel *channel, struct rdmux_request *request);

/* Completes the oldest request. Only a failure needs the engine lock. */
static inline void rdmux_channel_finish(struct rdmux_channel *channel,
					const struct rdmux_verdict *failure)
{
	struct rdmux_request *request = channel->head;

	channel->head = request->next;
	if (channel->unsent == request)
		channel->unsent = request->next;
	if (rdmux_hooked())
		rdmux_hook_complete(channel, request, failure);
	else
		channel->ops->complete(channel, request, channel->unreliable ? NULL : failure);
}

/* The peer has taken a frame, so earlier refusals no longer count. Needs no engine lock. */
static inline void rdmux_channel_forgive(struct rdmux_channel *channel)
{
	channel->refusals = 0;
	channel->not_ready_count = 0;
	channel->give_up = 0;
}

/* The oldest request was refused: repeats it in a while, or fails it. */
void rdmux_channel_refused(struct rdmux_channel *channel, const struct rdmux_verdict *verdict);

void rdmux_channel_fail_all(struct rdmux_channel *channel, const struct rdmux_verdict *verdict);

void rdmux_channel_link_up(struct rdmux_channel *channel, struct rdmux_link *link);
void rdmux_channel_link_down(struct rdmux_channel *channel, const struct rdmux_verdict *verdict);

/* For an engine that stops. Takes the channel's lock itself, and calls nobody. */
void rdmux_channel_orphan(struct rdmux_channel *channel);

#endif
