/*
 * assist.h: both ends of a link copy parts of one long write or read, by cross-memory attach.
 *
 * The initiator puts a part on offer and copies another. Whichever thread of the target is polling
 * takes the offer, if one is. Otherwise the initiator withdraws it, so nothing is needed of the
 * peer.
 *
 * Trust: the target validates a part as it would a request.
 */
#ifndef RDMUX_CORE_ASSIST_H
#define RDMUX_CORE_ASSIST_H

#include <stdatomic.h>

#include "mem/validate.h"

#define RDMUX_LONGEST_PART ((uint64_t)256 << 10)

struct rdmux_link;

struct rdmux_part {
	struct rdmux_request_header header;
	uint64_t key;
	uint16_t endpoint;
	struct iovec buffer; /* in the initiator */
};

/* In memory that both map. The initiator writes the part while no thread has taken it. */
struct rdmux_assist {
	_Atomic pid_t state; /* the id of the thread that has taken it, or as in assist.c */
	struct rdmux_part part;
};

/* Hold a hazard slot that is marked for cross-memory attach. False if another part is on offer. */
bool rdmux_assist_offer(struct rdmux_link *link, const struct rdmux_part *part);
/* After that: has the peer copied all of the part? Either way it touches the buffer no more. */
bool rdmux_assist_finish(struct rdmux_link *link);

/* Hold the engine lock. True if the peer had something on offer. */
bool rdmux_assist_serve(struct rdmux_link *link);

#endif
