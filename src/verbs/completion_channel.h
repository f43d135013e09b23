/* completion_channel.h: where armed CQs announce a completion. Safe from any thread. */
#ifndef RDMUX_VERBS_COMPLETION_CHANNEL_H
#define RDMUX_VERBS_COMPLETION_CHANNEL_H

#include <infiniband/verbs.h>

#include "verbs/event_queue.h"

struct rdmux_completion_channel {
	struct ibv_comp_channel ibv;
	struct rdmux_event_queue events;
	atomic_uint users; /* CQs */
};

static inline struct rdmux_completion_channel *
rdmux_completion_channel(struct ibv_comp_channel *channel)
{
	return rdmux_container_of(channel, struct rdmux_completion_channel, ibv);
}

#endif
