/*
 * trace.h: picks the verbs traffic out of what the hook sees, for --trace.
 * Threading: hold the channel's lock. These do nothing unless tracing is on.
 */
#ifndef RDMUX_DEBUG_TRACE_TRACE_H
#define RDMUX_DEBUG_TRACE_TRACE_H

#include "core/channel.h"

/* The first unsent request is leaving, unless it has yet to wait for others. */
void rdmux_trace_sent(struct rdmux_channel *channel, struct rdmux_request *request,
		      const char *comment);

void rdmux_trace_completed(const struct rdmux_channel *channel, const struct rdmux_request *request,
			   const struct rdmux_syndrome *failure);

#endif
