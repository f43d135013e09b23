/*
 * trace.h: picks the verbs traffic out of what the hook sees, for --trace.
 *
 * The calls about a channel do nothing unless tracing is on.
 *
 * Threading: hold the channel's lock for a call about a channel, and the engine lock for a link.
 */
#ifndef RDMUX_DEBUG_TRACE_TRACE_H
#define RDMUX_DEBUG_TRACE_TRACE_H

#include "core/channel.h"
#include "core/responder.h"

/* The first unsent request is leaving, unless it has yet to wait for others. */
void rdmux_trace_sent(struct rdmux_channel *channel, struct rdmux_request *request,
		      const char *comment);

/* The oldest request was refused. If it and those after it are sent again, that is recorded. */
void rdmux_trace_refused(struct rdmux_channel *channel, const struct rdmux_syndrome *refusal);

void rdmux_trace_completed(const struct rdmux_channel *channel, const struct rdmux_request *request,
			   const struct rdmux_syndrome *failure);

/* The responder has carried out or refused the link's incoming packet. */
void rdmux_trace_taken(const struct rdmux_responder *responder, const struct rdmux_intake *in);

#endif
