/* event_queue.c: a list of events, and an eventfd that counts them. */
#include "verbs/event_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

int rdmux_event_queue_open(struct rdmux_event_queue *queue)
{
	*queue = (struct rdmux_event_queue){ .fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE) };
	rdmux_list_init(&queue->events);
	return queue->fd < 0 ? -errno : 0;
}

void rdmux_event_queue_close(struct rdmux_event_queue *queue)
{
	rdmux_list_for_each(node, &queue->events)
		free(rdmux_container_of(node, struct rdmux_event, node));
	close(queue->fd);
}

void rdmux_event_queue_push(struct rdmux_event_queue *queue, struct rdmux_event *event)
{
	const uint64_t one = 1;

	rdmux_lock(&queue->lock);
	rdmux_list_append(&queue->events, &event->node);
	rdmux_unlock(&queue->lock);
	/* Not write(), which is a cancellation point: the caller holds locks. */
	syscall(SYS_write, queue->fd, &one, sizeof(one));
}

static struct rdmux_event *pop(struct rdmux_event_queue *queue)
{
	struct rdmux_event *event = NULL;

	rdmux_lock(&queue->lock);
	if (!rdmux_list_empty(&queue->events)) {
		event = rdmux_container_of(queue->events.next, struct rdmux_event, node);
		rdmux_list_remove(&event->node);
		if (event->tally)
			event->tally->delivered++;
	}
	rdmux_unlock(&queue->lock);
	return event;
}

int rdmux_event_queue_take(struct rdmux_event_queue *queue, struct ibv_async_event *content)
{
	struct rdmux_event *event;
	uint64_t count;

	/* The event that was counted may have been dropped since, with its object. */
	do {
		if (read(queue->fd, &count, sizeof(count)) < 0)
			return -errno;
	} while (!(event = pop(queue)));
	*content = event->content;
	free(event);
	return 0;
}

/* Takes one from the count, unless a reader has already. */
static void uncount(const struct rdmux_event_queue *queue)
{
	uint64_t count;

	preadv2(queue->fd, &(struct iovec){ &count, sizeof(count) }, 1, -1, RWF_NOWAIT);
}

void rdmux_event_queue_settle(struct rdmux_event_queue *queue, struct rdmux_event_tally *tally)
{
	unsigned dropped = 0;

	rdmux_lock(&queue->lock);
	rdmux_list_for_each(node, &queue->events) {
		struct rdmux_event *event = rdmux_container_of(node, struct rdmux_event, node);

		if (event->tally == tally) {
			rdmux_list_remove(node);
			free(event);
			dropped++;
		}
	}
	rdmux_unlock(&queue->lock);
	while (dropped--)
		uncount(queue);

	pthread_mutex_lock(tally->mutex);
	while ((int32_t)(tally->delivered - *tally->acknowledged) > 0)
		pthread_cond_wait(tally->changed, tally->mutex);
	pthread_mutex_unlock(tally->mutex);
}

void rdmux_events_acknowledge(const struct rdmux_event_tally *tally, unsigned count)
{
	pthread_mutex_lock(tally->mutex);
	*tally->acknowledged += count;
	pthread_cond_broadcast(tally->changed);
	pthread_mutex_unlock(tally->mutex);
}
