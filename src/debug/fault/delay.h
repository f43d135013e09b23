/*
 * delay.h: what faults keep back on a channel: completions, its next request, or a datagram.
 *
 * Ownership: channel->held exists while anything is kept back, and the channel is not idle then.
 *            Without the memory for one, the fault has no effect.
 * Threading: hold the channel's lock; for the last two, the engine lock too.
 */
#ifndef RDMUX_DEBUG_FAULT_DELAY_H
#define RDMUX_DEBUG_FAULT_DELAY_H

#include "core/channel.h"

/* Queues a request, and after it the datagram that waits to be overtaken. */
void rdmux_delay_enqueue(struct rdmux_channel *channel, struct rdmux_request *request);

/* Must the request wait before it starts? The channel is pumped when that is over. */
bool rdmux_delay_stalls(struct rdmux_channel *channel, struct rdmux_request *request);

/* A request has succeeded. True if its completion comes later. */
bool rdmux_delay_completion(struct rdmux_channel *channel, struct rdmux_request *request);

/* Gives the completions that are kept back, now. */
void rdmux_delay_flush(struct rdmux_channel *channel);

/* The channel is being closed. */
void rdmux_delay_discard(struct rdmux_channel *channel);

#endif
