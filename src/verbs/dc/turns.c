#include "verbs/dc/turns.h"

#include "verbs/destinations.h"
#include "verbs/send_queue.h"

static bool can_join(const struct rdmux_turns *turns, const struct rdmux_send_entry *entry)
{
	return entry->channel == turns->sole_channel ||
	       (turns->only_safe_sends && entry->request.operation == RDMUX_SEND &&
		!(entry->request.flags & RDMUX_FENCE));
}

/* False if the entry has to wait. It may have been retired by the time this returns. */
static bool try_start(struct rdmux_send_queue *queue, struct rdmux_send_entry *entry)
{
	struct rdmux_turns *turns = &queue->turns;

	if (entry == rdmux_send_queue_oldest(queue)) {
		turns->sole_channel = entry->channel;
		turns->only_safe_sends = true;
	} else if (!can_join(turns, entry)) {
		return false;
	} else if (entry->channel != turns->sole_channel) {
		turns->sole_channel = NULL;
	}
	turns->only_safe_sends &= entry->request.operation == RDMUX_SEND &&
				  rdmux_destination_took(entry->channel, entry->request.token);
	rdmux_channel_post(entry->channel, &entry->request);
	return true;
}

void rdmux_turns_post(struct rdmux_send_queue *queue, struct rdmux_send_entry *entry,
		      struct rdmux_channel *channel)
{
	struct rdmux_turns *turns = &queue->turns;

	entry->channel = channel;
	if (!turns->first_held && try_start(queue, entry))
		return;
	entry->next_held = NULL;
	if (turns->first_held)
		turns->last_held->next_held = entry;
	else
		turns->first_held = entry;
	turns->last_held = entry;
}

void rdmux_turns_release(struct rdmux_send_queue *queue)
{
	struct rdmux_turns *turns = &queue->turns;

	/* A request on the direct path completes within its post, which leads back here. */
	if (turns->releasing || turns->first_held != rdmux_send_queue_oldest(queue))
		return;
	turns->releasing = true;
	while (turns->first_held && try_start(queue, turns->first_held))
		turns->first_held = turns->first_held->next_held;
	turns->releasing = false;
}
