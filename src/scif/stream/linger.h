/*
 * linger.h: sent bytes that have yet to leave this host.
 *
 * TCP drops them if the socket is closed over unread input, or if input comes after the close. So
 * while there are any, the engine keeps a descriptor of its own, and the program's close is not the
 * last. Once no process holds the end, the peer is told to send no more, and input is discarded.
 *
 * Threading: hold the engine lock, except for the first call.
 */
#ifndef RDMUX_SCIF_STREAM_LINGER_H
#define RDMUX_SCIF_STREAM_LINGER_H

#include <stdbool.h>
#include <stdint.h>

struct rdmux_stream;

/* After a send over TCP, or before @fd is closed. */
void rdmux_linger_if_needed(struct rdmux_stream *link, int fd, bool closing);

/* This process is done with the link. */
void rdmux_linger_leave(struct rdmux_stream *link);

/* At exit: waits for the bytes until @deadline, and then leaves them to the kernel. */
void rdmux_lingering_finish(uint64_t deadline);

/* For an engine that stops. */
void rdmux_lingering_forget(void);

#endif
