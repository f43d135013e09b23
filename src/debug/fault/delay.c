#include "debug/fault/hold.h"

#include <stdlib.h>

#include "core/state.h"
#include "core/traffic.h"
#include "util/fault_spec.h"
#include "util/iov.h"

/* A datagram that is sent late, after its own request has completed. */
struct copy {
	struct rdmux_request request;
	struct iovec iov;
	uint8_t bytes[];
};

/* In each request here, notes.time is when it is due. */
struct rdmux_hold {
	struct rdmux_channel *channel;
	struct rdmux_request *first_done, *last_done;
	struct rdmux_request *late;
	uint64_t stalled_until;
	struct rdmux_task task; /* sets the timer, which takes the engine lock */
	struct rdmux_timer timer;
};

static void destroy(struct rdmux_channel *channel)
{
	rdmux_task_cancel(&channel->hold->task);
	rdmux_timer_stop(&channel->hold->timer);
	free(channel->hold->late);
	free(channel->hold);
	channel->hold = NULL;
}

/* The front end may close the channel from any completion, which frees the hold. */
static void complete_due(struct rdmux_channel *channel, uint64_t now)
{
	for (struct rdmux_request *request; channel->hold &&
					    (request = channel->hold->first_done) &&
					    request->notes.time <= now;) {
		channel->hold->first_done = request->next;
		rdmux_hook_deliver(channel, request, NULL);
	}
}

static struct rdmux_request *take_late(struct rdmux_channel *channel, uint64_t now)
{
	struct rdmux_request *late = channel->hold ? channel->hold->late : NULL;

	if (!late || late->notes.time > now)
		return NULL;
	channel->hold->late = NULL;
	return late;
}

static uint64_t next_due(const struct rdmux_hold *hold)
{
	uint64_t next = hold->stalled_until ? hold->stalled_until : RDMUX_FOREVER;

	if (hold->first_done)
		next = RDMUX_MIN(next, hold->first_done->notes.time);
	return hold->late ? RDMUX_MIN(next, hold->late->notes.time) : next;
}

static void attend(struct rdmux_channel *channel)
{
	struct rdmux_lock *lock = channel->lock;
	uint64_t now = rdmux_now();

	rdmux_lock(lock);
	if (channel->hold->stalled_until && channel->hold->stalled_until <= now) {
		channel->hold->stalled_until = 0;
		rdmux_requester_pump(channel);
	}
	complete_due(channel, now);

	struct rdmux_request *late = take_late(channel, now);

	if (late)
		rdmux_channel_enqueue(channel, late);
	if (channel->hold) {
		uint64_t next = next_due(channel->hold);

		if (next == RDMUX_FOREVER)
			destroy(channel);
		else
			rdmux_timer_start(&channel->hold->timer, next - RDMUX_MIN(next, now));
	}
	rdmux_unlock(lock);
}

static void run_task(struct rdmux_task *task)
{
	attend(rdmux_container_of(task, struct rdmux_hold, task)->channel);
}

static void fire_timer(struct rdmux_timer *timer)
{
	attend(rdmux_container_of(timer, struct rdmux_hold, timer)->channel);
}

/* For a caller that is about to keep something back. */
static struct rdmux_hold *open_hold(struct rdmux_channel *channel)
{
	if (!channel->hold) {
		channel->hold = calloc(1, sizeof(*channel->hold));
		if (!channel->hold)
			return NULL;
		channel->hold->channel = channel;
		rdmux_task_init(&channel->hold->task, run_task);
		rdmux_timer_init(&channel->hold->timer, fire_timer);
	}
	rdmux_task_defer(&channel->hold->task);
	return channel->hold;
}

/* The program may wait for this completion before it sends the next, so a copy does the waiting. */
static void keep_copy(struct rdmux_channel *channel, struct rdmux_request *request)
{
	struct copy *copy = open_hold(channel) ? malloc(sizeof(*copy) + request->length) : NULL;

	if (!copy)
		return;
	rdmux_iov_gather(request->iov, request->iov_count, 0, copy->bytes, request->length);
	copy->iov = (struct iovec){ copy->bytes, request->length };
	copy->request = *request;
	copy->request.iov = &copy->iov;
	copy->request.iov_count = 1;
	copy->request.notes = (struct rdmux_request_notes){
		.is_copy = true,
		.time = rdmux_now() + request->notes.time,
	};
	channel->hold->late = &copy->request;
	request->notes = (struct rdmux_request_notes){ .fault = RDMUX_FAULT_DROP, .traced = true };
}

void rdmux_hold_enqueue(struct rdmux_channel *channel, struct rdmux_request *request)
{
	struct rdmux_request *late = take_late(channel, RDMUX_FOREVER);

	if (!late && request->notes.fault == RDMUX_FAULT_REORDER)
		keep_copy(channel, request);
	rdmux_channel_enqueue(channel, request);
	if (!late)
		return;
	if (channel->state == RDMUX_CHANNEL_CLOSED) {
		free(late);
		return;
	}
	rdmux_channel_enqueue(channel, late);
	/* For the hold, which may be empty now. */
	if (channel->hold)
		rdmux_task_defer(&channel->hold->task);
}

bool rdmux_hold_stalls(struct rdmux_channel *channel, struct rdmux_request *request)
{
	if (request->notes.fault == RDMUX_FAULT_STALL) {
		request->notes.fault = RDMUX_FAULT_NONE;
		if (open_hold(channel))
			channel->hold->stalled_until = rdmux_now() + request->notes.time;
	}
	return channel->hold && channel->hold->stalled_until;
}

bool rdmux_hold_completion(struct rdmux_channel *channel, struct rdmux_request *request)
{
	bool delayed = request->notes.fault == RDMUX_FAULT_DELAY;
	struct rdmux_hold *hold = channel->hold;

	if (hold && hold->first_done)
		hold->last_done->next = request;
	else if (delayed && (hold = open_hold(channel)))
		hold->first_done = request;
	else
		return false;
	hold->last_done = request;
	request->next = NULL;
	request->notes.time = delayed ? rdmux_now() + request->notes.time : 0;
	return true;
}

void rdmux_hold_flush(struct rdmux_channel *channel)
{
	complete_due(channel, RDMUX_FOREVER);
	if (channel->hold)
		rdmux_task_defer(&channel->hold->task);
}

void rdmux_hold_discard(struct rdmux_channel *channel)
{
	for (struct rdmux_request *request = channel->head, *next; request; request = next) {
		next = request->next;
		if (request->notes.is_copy)
			free(request);
	}
	if (channel->hold)
		destroy(channel);
}
