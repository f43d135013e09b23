/*
 * turns.h: when a DC initiator may turn to another target.
 *
 * An adapter finishes with one target before it starts on the next, so that effects keep their
 * order and a flushed request has had none. We do the same, with one exception, which spares a
 * round trip for each message: unfenced sends overlap with earlier sends to other targets, if
 * those targets have taken a request with the same key before.
 *
 * Ownership: held entries are still the send queue's, and it forgets them when it is emptied.
 * Threading: hold the QP's lock.
 */
#ifndef RDMUX_VERBS_DC_TURNS_H
#define RDMUX_VERBS_DC_TURNS_H

#include "core/channel.h"

struct rdmux_send_entry;
struct rdmux_send_queue;

struct rdmux_turns {
	/* Of the requests under way. */
	const struct rdmux_channel *sole_channel; /* NULL if they are on several */
	bool only_safe_sends;

	bool releasing;
	struct rdmux_send_entry *first_held, *last_held;
};

/* Posts the queue's newest entry on @channel, now or when its turn comes. */
void rdmux_turns_post(struct rdmux_send_queue *queue, struct rdmux_send_entry *entry,
		      struct rdmux_channel *channel);

/* Entries have been retired, and some are held. */
void rdmux_turns_release(struct rdmux_send_queue *queue);

#endif
