/*
 * activity.h: which links a poll looks at. A link that has been idle is parked, and its peer
 * wakes it through the doorbell or its socket, so a poll costs the same however many are idle.
 *
 * Threading: hold the engine lock.
 */
#ifndef RDMUX_CORE_ACTIVITY_H
#define RDMUX_CORE_ACTIVITY_H

#include <stdbool.h>

struct rdmux_link;

/* A bit of the doorbell that no link has, or -errno. */
int rdmux_activity_free_bit(void);

/* Adding starts a watch on the link's socket, which the caller removes. */
int rdmux_activity_add(struct rdmux_link *link);
void rdmux_activity_remove(struct rdmux_link *link);
void rdmux_activity_wake(struct rdmux_link *link);
/* The same from outside a poll of the links, when the progress thread may be asleep. */
void rdmux_activity_attend(struct rdmux_link *link);

/* True if there was anything to do. @thorough: nothing may be left for the next poll to send. */
bool rdmux_links_poll(bool thorough);

/* False if some link has more to do. */
bool rdmux_links_park_all(void);

/* Needs no lock. */
bool rdmux_links_have_work(void);

#endif
