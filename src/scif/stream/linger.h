/*
 * linger.h: sent bytes that have yet to leave this host.
 *
 * TCP drops them if the socket is closed over unread input, or if input comes after the close. So
 * while there are any, the engine keeps a descriptor of its own, and the program's close is not the
 * last. Once no process holds the end, the peer is told to send no more, and input is discarded.
 *
 * Threading: hold the engine lock, except for the first two calls.
 */
#ifndef RDMUX_SCIF_STREAM_LINGER_H
#define RDMUX_SCIF_STREAM_LINGER_H

#include <stdbool.h>
#include <stdint.h>

struct rdmux_stream;

void rdmux_linger_after_send(struct rdmux_stream *stream, int fd);
/* A nested call can only set a copy of @fd aside, for the next to see to. */
void rdmux_linger_before_close(struct rdmux_stream *stream, int fd);

/* This process is done with the stream. */
void rdmux_linger_leave(struct rdmux_stream *stream);

/* At exit: waits for the bytes until @deadline, and then leaves them to the kernel. */
void rdmux_lingering_finish(uint64_t deadline);

/* For an engine that stops. */
void rdmux_lingering_forget(void);

#endif
