/*
 * input.c: receiving packets. One read brings many small ones into a buffer. Most of a large one
 * goes from the socket to where it belongs.
 */
#include <assert.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "net/tcp/stream.h"
#include "util/iov.h"

/* The kernel copies in any order, so the end of a pull, which must land last, takes the buffer. */
#define ORDERED_TAIL sizeof(uint64_t)
/* Enough to hand out the next packet, and little enough to copy if that one is large too. */
#define GLIMPSE (ORDERED_TAIL + RDMUX_STREAM_PREFIX + RDMUX_CONN_PEEK_MIN)

static size_t buffered(const struct rdmux_stream_input *input)
{
	return input->end - input->start;
}

int rdmux_stream_read_failed(struct rdmux_stream *stream, int result)
{
	if (result == -EAGAIN)
		return result;

	/* The socket tells its error once, and may have told the sender. */
	int err = result ? result : atomic_load(&stream->output.error);

	if (!err || err == -EPIPE || err == -ECONNRESET) {
		err = -ECONNRESET;
		snprintf(stream->conn.why, sizeof(stream->conn.why),
			 "it has ended, or closed its TCP connection");
	} else {
		snprintf(stream->conn.why, sizeof(stream->conn.why), "the TCP connection broke: %s",
			 strerror(-err));
	}
	stream->input.error = err;
	return err;
}

/* Reads more into the buffer, which holds less than a packet's visible part. */
static int fill(struct rdmux_stream *stream)
{
	struct rdmux_stream_input *input = &stream->input;
	size_t held = buffered(input);
	size_t room = (input->after_large ? GLIMPSE : RDMUX_STREAM_BATCH) - held;

	if (input->error)
		return input->error;
	if (held)
		memmove(input->bytes, input->bytes + input->start, held);
	input->start = 0;
	input->end = held;

	ssize_t got = rdmux_stream_read(stream, &(struct iovec){ input->bytes + held, room }, 1);

	if (got <= 0)
		return rdmux_stream_read_failed(stream, got);
	input->end += got;
	input->drained = (size_t)got < room;
	return 0;
}

static bool is_packet_length(uint32_t length)
{
	return length && length <= RDMUX_STREAM_PACKET_MAX;
}

int rdmux_stream_check_length(struct rdmux_stream *stream, uint32_t length)
{
	if (rdmux_likely(is_packet_length(length)))
		return 0;
	snprintf(stream->conn.why, sizeof(stream->conn.why),
		 "it sent a frame of %u bytes, and the protocol allows 1 to %zu", length,
		 RDMUX_STREAM_PACKET_MAX);
	return stream->input.error = -EPROTO;
}

/* Whether the buffer holds enough of the next packet to hand it out, or to refuse it. */
static bool packet_is_visible(const struct rdmux_stream_input *input)
{
	if (buffered(input) < RDMUX_STREAM_PREFIX)
		return false;

	uint32_t length = rdmux_stream_length(input->bytes + input->start);

	return buffered(input) - RDMUX_STREAM_PREFIX >= RDMUX_MIN(length, RDMUX_CONN_PEEK_MIN) ||
	       !is_packet_length(length);
}

static int open_packet(struct rdmux_stream *stream)
{
	struct rdmux_stream_input *input = &stream->input;

	while (!packet_is_visible(input)) {
		/* Asking again at once would only delay the packets that the last read brought. */
		if (input->drained) {
			input->drained = false;
			return -EAGAIN;
		}

		int err = fill(stream);

		if (err)
			return err;
	}

	uint32_t length = rdmux_stream_length(input->bytes + input->start);

	if (rdmux_stream_check_length(stream, length))
		return input->error;
	input->start += RDMUX_STREAM_PREFIX;
	input->packet = (struct rdmux_conn_packet){
		.bytes = input->bytes + input->start,
		.length = length,
		.present = RDMUX_MIN(length, buffered(input)),
	};
	input->start += input->packet.present;
	input->unread = length - input->packet.present;
	input->after_large = length >= RDMUX_STREAM_LARGE;
	return 0;
}

int rdmux_stream_peek(struct rdmux_conn *conn, struct rdmux_conn_packet *packet)
{
	struct rdmux_stream *stream = rdmux_stream_of(conn);
	int err = stream->input.packet.length ? 0 : open_packet(stream);

	if (!err)
		*packet = stream->input.packet;
	return err;
}

/* Reads up to @length bytes @into place, and a glimpse of what follows into the empty buffer. */
static ssize_t read_through(struct rdmux_stream *stream, const struct iovec *into, unsigned count,
			    size_t length)
{
	struct rdmux_stream_input *input = &stream->input;
	size_t ahead = input->after_large ? GLIMPSE : RDMUX_STREAM_BATCH;
	struct iovec list[RDMUX_CONN_IOV_MAX + 1];

	assert(count <= RDMUX_CONN_IOV_MAX);
	if (input->error)
		return input->error;
	count = rdmux_iov_slice(into, count, 0, length, list);
	list[count++] = (struct iovec){ input->bytes, ahead };

	ssize_t got = rdmux_stream_read(stream, list, count);

	if (got <= 0)
		return rdmux_stream_read_failed(stream, got);

	size_t placed = RDMUX_MIN((size_t)got, length);

	input->start = 0;
	input->end = got - placed;
	input->drained = (size_t)got < length + ahead;
	return placed;
}

ssize_t rdmux_stream_pull(struct rdmux_conn *conn, const struct iovec *into, unsigned count)
{
	struct rdmux_stream *stream = rdmux_stream_of(conn);
	struct rdmux_stream_input *input = &stream->input;
	size_t wanted = rdmux_iov_length(into, count);
	ssize_t placed = 0;

	if (!buffered(input))
		placed =
			read_through(stream, into, count, wanted - RDMUX_MIN(wanted, ORDERED_TAIL));
	if (placed < 0)
		return placed == -EAGAIN ? 0 : placed;

	size_t copied = RDMUX_MIN(wanted - placed, buffered(input));

	rdmux_iov_scatter(into, count, placed, input->bytes + input->start, copied);
	input->start += copied;
	input->unread -= placed + copied;
	return placed + copied;
}

void rdmux_stream_consume(struct rdmux_conn *conn)
{
	rdmux_stream_of(conn)->input.packet.length = 0;
}

bool rdmux_stream_park(struct rdmux_conn *conn)
{
	struct rdmux_stream *stream = rdmux_stream_of(conn);
	const struct rdmux_stream_input *input = &stream->input;
	bool sending = atomic_load_explicit(&stream->output.waiting, memory_order_relaxed);

	conn->events = EPOLLIN | (sending ? EPOLLOUT : 0);
	if (input->error)
		return false;
	if (stream->delayed.bytes)
		return stream->delayed.holding;
	if (!input->packet.length)
		return !packet_is_visible(input);
	return input->packet.present < input->packet.length && !buffered(input);
}

void rdmux_stream_ready(struct rdmux_conn *conn, uint32_t events)
{
	rdmux_stream_of(conn)->input.drained = false;
}
