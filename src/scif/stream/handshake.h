/*
 * handshake.h: what passes on a port's Unix socket before it carries a link.
 *
 * The caller sends a request and then ballast. The listener sends an answer, with the segment of
 * the rings, and then reads the ballast. A gateway stands in for a side that is on another host,
 * and attaches the TCP sockets to its request or answer.
 */
#ifndef RDMUX_SCIF_STREAM_HANDSHAKE_H
#define RDMUX_SCIF_STREAM_HANDSHAKE_H

#include "scif/stream/port.h"

/* Changes with the layout of the segment. */
#define RDMUX_PORT_VERSION 1

/* The connections of a link between hosts. These numbers are on the wire. */
enum rdmux_leg {
	RDMUX_LEG_STREAM,
	RDMUX_LEG_ASIDE,
	RDMUX_LEGS
};

/* The one byte that a listener sends on the stream of a caller from another host. */
#define RDMUX_PORT_ACCEPTED 'A'

struct rdmux_port_request {
	uint32_t version;
	struct rdmux_port_id caller;
};

struct rdmux_port_answer {
	int32_t error;
};

/* Puts @fd in the queue of the listener at @target, without waiting, and sends the request. */
int rdmux_port_knock(int fd, struct rdmux_port_id caller, struct rdmux_port_id target,
		     const int *legs, unsigned leg_count);

int rdmux_port_reply(int fd, int error, const int *fds, unsigned fd_count);

/* Closes those of @fds that are not -1, and sets them to that. */
void rdmux_close_all(int *fds, unsigned count);

#endif
