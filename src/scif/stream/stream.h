/*
 * stream.h: a connection that belongs to a descriptor of the program, and so follows dup and fork.
 * It carries a byte stream each way: through rings beside a Unix socket, or through a TCP socket.
 * Either way poll works on the descriptor, and its last close is the hang-up. port.h makes them.
 *
 * Channels lead to a process, which a descriptor does not name. So one of the processes that hold
 * an end may declare itself its owner, and those at the other end can then ask who that is.
 *
 * Ownership: the caller owns the stream and its descriptor, and passes any copy of that as @fd.
 * Threading: safe from any thread of any process that holds the end, with no lock held.
 *            A call that is nested (nesting.h) may send, receive and sever.
 *
 * A stream that has ended is -ECONNRESET, or -ENODEV if the other host fell silent.
 */
#ifndef RDMUX_SCIF_STREAM_STREAM_H
#define RDMUX_SCIF_STREAM_STREAM_H

#include <stdbool.h>
#include <stdint.h>

#include "net/address.h"
#include "util/compiler.h"

struct rdmux_counters;
struct rdmux_stream;
struct rdmux_status_endpoint;

/* Where channels for an end lead. */
struct rdmux_stream_owner {
	struct rdmux_address address;
	uint16_t endpoint;
	uint64_t token;
};

/*
 * Both return the bytes moved. With @block that is all of them, unless a signal or the stream's end
 * comes first; either is reported only if nothing was moved. What was sent outlasts the end.
 */
RDMUX_API int rdmux_stream_send(struct rdmux_stream *stream, int fd, const uint8_t *from,
				int length, bool block);
RDMUX_API int rdmux_stream_receive(struct rdmux_stream *stream, int fd, uint8_t *to, int length,
				   bool block);

/*
 * Turns what poll reported for the descriptor, having been asked for POLLRDHUP too, into the truth
 * about the stream: POLLIN, POLLOUT and POLLHUP.
 */
RDMUX_API short rdmux_stream_events(struct rdmux_stream *stream, int fd, short reported);

/* 0, or the error that has ended the stream. */
RDMUX_API int rdmux_stream_check(struct rdmux_stream *stream, int fd);

/*
 * The same, on a host without a system call but once in a clock tick. So it may learn that late of
 * an end that did not come through rdmux_stream_note_close.
 */
RDMUX_API int rdmux_stream_check_quickly(struct rdmux_stream *stream, int fd);

RDMUX_API bool rdmux_stream_is_tcp(const struct rdmux_stream *stream);

/* Returns once the other end can know, or -EBUSY if this end has had an owner before. */
RDMUX_API int rdmux_stream_own(struct rdmux_stream *stream, const struct rdmux_stream_owner *owner);

/* The owner of the other end. False if it has none yet. */
RDMUX_API bool rdmux_stream_peer(struct rdmux_stream *stream, struct rdmux_stream_owner *owner);

/* Call this before @fd is closed. The engine may keep a copy, which the second call recognises. */
RDMUX_API void rdmux_stream_prepare_close(struct rdmux_stream *stream, int fd);
RDMUX_API bool rdmux_stream_is_lingering(const struct rdmux_stream *stream, int fd);

/*
 * Before a handler closes @fd: the calls on it that are under way send no more. Once they have
 * ended, prepare the close as usual, whatever @fd is by then.
 */
RDMUX_API void rdmux_stream_sever(struct rdmux_stream *stream, int fd);

/* For a handler: does what the call beneath it owes its peer. */
RDMUX_COLD void rdmux_stream_catch_up(void);

/* A descriptor of this end has just been closed, perhaps the last. */
RDMUX_API void rdmux_stream_note_close(struct rdmux_stream *stream);

/* Has its counts appear in @record, which must outlive it. First call it before any transfer. */
RDMUX_API void rdmux_stream_show(struct rdmux_stream *stream, struct rdmux_status_endpoint *record);

/* Frees this process's part in the stream. */
RDMUX_API void rdmux_stream_free(struct rdmux_stream *stream);

/* For ports. A segment for the rings, and a stream over one or beside a second TCP socket. */
int rdmux_stream_segment(void);
int rdmux_stream_on_segment(int segment, bool caller, struct rdmux_stream **stream_out);
int rdmux_stream_on_tcp(int aside, struct rdmux_stream **stream_out);

/* For counters, under the engine lock: what living streams have moved. Fork forgets that. */
void rdmux_stream_add_counts(struct rdmux_counters *counters);
void rdmux_stream_forget_counts(void);

/* Under the engine lock, before a fork. */
void rdmux_stream_note_fork(void);

#endif
