/*
 * gateway.h: carries a port's call between hosts, in the progress thread, and then steps aside.
 *
 * The calling gateway opens both legs to the TCP port of the listener's name, where the greeting
 * proves the fabric's key, and introduces each. The listening gateway pairs them, and joins the
 * listener's queue like any local caller. A refusal is a hang-up.
 *
 * Threading: hold the engine lock.
 */
#ifndef RDMUX_SCIF_STREAM_GATEWAY_H
#define RDMUX_SCIF_STREAM_GATEWAY_H

#include "scif/stream/port.h"

/* What a caller sends first on each leg. Numbers are little-endian. */
struct rdmux_introduction {
	uint64_t call; /* random, and the same on both legs */
	struct rdmux_port_id caller, target;
	uint8_t leg;
	uint8_t reserved[7];
};

/* Lets other hosts call @id for as long as the name is held. */
int rdmux_gateway_listen(struct rdmux_port_id id, struct rdmux_name **name_out);

/* Answers on @fd, which it takes over unless it fails. The caller withdraws by hanging up. */
int rdmux_gateway_call(int fd, const struct in6_addr *host, struct rdmux_port_id caller,
		       struct rdmux_port_id target);

#endif
