/*
 * delay.c: notices bytes that the network has held up, and reads ahead of them.
 *
 * They are late if nothing has arrived for a while, and their sender does not say that it had
 * nothing to send for as long. A receiver that was stopped goes by when its kernel got them.
 */
#include <stdlib.h>

#include "net/tcp/stream.h"
#include "util/iov.h"

/* More than the sender's rounding and an unlucky wake-up; far less than any request's time-out. */
#define LATE (300 * RDMUX_MILLISECOND)
/* More than a peer can have in flight. */
#define MOST_HELD ((size_t)256 << 20)

static bool is_between_packets(const struct rdmux_stream *stream)
{
	const struct rdmux_stream_delayed *delayed = &stream->delayed;

	if (delayed->holding)
		return delayed->next_packet == delayed->end;
	return !stream->input.unread && stream->input.start == stream->input.end;
}

/* After a quiet spell: 1 if the bytes that wait came late, 0 if not, or the error of a read. */
static RDMUX_APART int came_late(struct rdmux_stream *stream)
{
	uint8_t prefix[RDMUX_STREAM_PREFIX];
	long got = rdmux_socket_result(syscall(SYS_recvfrom, stream->conn.fd, prefix,
					       sizeof(prefix), MSG_PEEK, NULL, NULL));

	if (got <= 0)
		return (int)got;

	uint64_t expected = stream->delayed.heard_at;

	if (got == sizeof(prefix) && is_between_packets(stream))
		expected += (rdmux_stream_prefix(prefix) >> RDMUX_STREAM_LENGTH_BITS) *
			    RDMUX_STREAM_IDLE_UNIT;
	stream->delayed.heard_at = rdmux_coarse_now() - rdmux_socket_since_input(stream->conn.fd);
	return stream->delayed.heard_at > expected + LATE;
}

static int make_room(struct rdmux_stream_delayed *delayed)
{
	if (delayed->room - delayed->end >= RDMUX_STREAM_BATCH)
		return 0;

	size_t room = 2 * RDMUX_MAX(delayed->room, RDMUX_STREAM_BATCH);
	uint8_t *bytes = room <= MOST_HELD ? realloc(delayed->bytes, room) : NULL;

	if (!bytes)
		return -ENOMEM;
	delayed->bytes = bytes;
	delayed->room = room;
	return 0;
}

/* The start of a packet, which is all that the input can have left, moves over. */
static RDMUX_COLD int begin_holding(struct rdmux_stream *stream)
{
	struct rdmux_stream_delayed *delayed = &stream->delayed;
	struct rdmux_stream_input *input = &stream->input;
	int err = make_room(delayed);

	if (err)
		return err;
	delayed->holding = true;
	delayed->next_packet = input->unread;
	delayed->end = input->end - input->start;
	memcpy(delayed->bytes, input->bytes + input->start, delayed->end);
	input->end = input->start;
	return -EAGAIN;
}

static ssize_t read_socket(struct rdmux_stream *stream, struct iovec *into, unsigned count)
{
	struct rdmux_stream_delayed *delayed = &stream->delayed;
	uint64_t now = rdmux_coarse_now();
	bool quiet = now - delayed->heard_at >= LATE;
	int late = quiet ? came_late(stream) : 0;

	if (late < 0)
		return late;
	stream->conn.delays += late;
	if (late && !delayed->holding)
		return begin_holding(stream);

	ssize_t got = count == 1
			      ? rdmux_socket_receive(stream->conn.fd, into->iov_base, into->iov_len)
			      : rdmux_socket_receive_list(stream->conn.fd, into, count);

	if (got > 0 && !quiet)
		delayed->heard_at = now;
	return got;
}

static RDMUX_COLD ssize_t read_held(struct rdmux_stream_delayed *delayed, const struct iovec *into,
				    unsigned count)
{
	size_t length = RDMUX_MIN(delayed->end - delayed->start, rdmux_iov_length(into, count));

	if (delayed->holding)
		return -EAGAIN;
	rdmux_iov_scatter(into, count, 0, delayed->bytes + delayed->start, length);
	delayed->start += length;
	if (delayed->start == delayed->end) {
		free(delayed->bytes);
		*delayed = (struct rdmux_stream_delayed){ .heard_at = delayed->heard_at };
	}
	return length ? (ssize_t)length : -EAGAIN;
}

ssize_t rdmux_stream_read(struct rdmux_stream *stream, struct iovec *into, unsigned count)
{
	if (rdmux_unlikely(stream->delayed.bytes))
		return read_held(&stream->delayed, into, count);
	return read_socket(stream, into, count);
}

/* 0, -EAGAIN if more has to be read first, or -EPROTO. */
static int next_held_packet(struct rdmux_stream *stream, struct rdmux_conn_packet *packet)
{
	struct rdmux_stream_delayed *delayed = &stream->delayed;
	size_t start = delayed->next_packet + RDMUX_STREAM_PREFIX;

	if (start > delayed->end)
		return -EAGAIN;

	uint32_t length = rdmux_stream_length(delayed->bytes + delayed->next_packet);
	int err = rdmux_stream_check_length(stream, length);

	if (err || length > delayed->end - start)
		return err ? err : -EAGAIN;
	*packet = (struct rdmux_conn_packet){ delayed->bytes + start, length, length };
	delayed->next_packet = start + length;
	return 0;
}

int rdmux_stream_look_ahead(struct rdmux_conn *conn, struct rdmux_conn_packet *packet)
{
	struct rdmux_stream *stream = rdmux_stream_of(conn);
	struct rdmux_stream_delayed *delayed = &stream->delayed;
	int err = stream->input.error;

	while (!err && (err = next_held_packet(stream, packet)) == -EAGAIN) {
		ssize_t got = make_room(delayed);

		if (!got)
			got = read_socket(stream,
					  &(struct iovec){ delayed->bytes + delayed->end,
							   delayed->room - delayed->end },
					  1);
		/* A send gives EPIPE after an orderly close, and another error after a reset. */
		if (got == -EPIPE ||
		    (!got && (!stream->output.error || stream->output.error == -EPIPE)))
			return -ESHUTDOWN;
		if (got <= 0)
			return rdmux_stream_read_failed(stream, (int)got);
		delayed->end += (size_t)got;
		err = 0;
	}
	return err;
}

void rdmux_stream_go_on(struct rdmux_conn *conn)
{
	rdmux_stream_of(conn)->delayed.holding = false;
	rdmux_stream_of(conn)->input.drained = false;
}
