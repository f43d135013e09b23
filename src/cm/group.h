/*
 * group.h: which endpoints of this host belong to a multicast group.
 *
 * A membership is a local socket named for the group and the member, so it goes with its process.
 * A process that sends keeps a roster of those names. It has a socket too, to which whoever joins
 * or leaves connects: a send that starts after a join has returned finds the new member.
 *
 * Ownership: the caller owns a membership. One inherited through fork is void, and can be left.
 * Threading: hold the engine lock to join, leave and follow. The roster has a lock of its own, the
 *            last of all.
 */
#ifndef RDMUX_CM_GROUP_H
#define RDMUX_CM_GROUP_H

#include <netinet/in.h>

#include "runtime/watch.h"

struct rdmux_membership {
	struct rdmux_watch watch;
};

/* @member is the front end's own number for the endpoint: not 0, and of at most 24 bits. */
RDMUX_API int rdmux_group_join(struct rdmux_membership *membership, const struct in6_addr *group,
			       uint32_t member);
RDMUX_API void rdmux_group_leave(struct rdmux_membership *membership);

/* Starts keeping the roster, unless that has been done. */
RDMUX_API int rdmux_groups_follow(void);

/*
 * The group's lowest member above @after, or 0. Starting from 0 brings the roster up to date, which
 * takes one system call if it was.
 */
RDMUX_API uint32_t rdmux_group_next(const struct in6_addr *group, uint32_t after);

#endif
