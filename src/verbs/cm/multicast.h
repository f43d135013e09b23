/* multicast.h: the groups that an id has joined. Each address stands for one multicast GID. */
#ifndef RDMUX_VERBS_CM_MULTICAST_H
#define RDMUX_VERBS_CM_MULTICAST_H

#include "verbs/cm/id.h"

/* No lock. The program is fetching @event: attaches the queue pair, or turns it into an error. */
void rdmux_cm_group_joined(struct rdma_cm_event *event);

/* Under the engine lock, for an id that is going. */
void rdmux_cm_groups_forget(struct rdmux_cm_id *id);

#endif
