/*
 * terms.h: do the two ends of a connection agree on MTU and read depth? A difference fails only
 * under the right traffic, so it is reported at the first request that it bears on.
 */
#ifndef RDMUX_DEBUG_CHECK_TERMS_H
#define RDMUX_DEBUG_CHECK_TERMS_H

#include "core/channel.h"
#include "core/endpoint.h"
#include "core/responder.h"
#include "debug/check.h"

/* Hold the channel's lock. Compares with the QPC that the peer publishes, if it is in sight. */
RDMUX_API void rdmux_terms_check_peer(const struct rdmux_channel *channel, bool fetches,
				      const struct rdmux_call *call);

/* Hold the channel's lock. Has a read or atomic tell the responder its channel's read depth. */
void rdmux_terms_declare(const struct rdmux_channel *channel, struct rdmux_request *request);

/* Hold the engine lock. Compares a request from the QPC's own peer with that QPC. */
void rdmux_terms_check_packet(const struct rdmux_responder *responder,
			      const struct rdmux_intake *in);

#endif
