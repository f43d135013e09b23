/*
 * input.c: receiving packets. One read brings many small ones into a buffer. Most of a large one
 * goes from the socket to where it belongs.
 *
 * Bytes that the network has held up are kept back, so that the engine can read ahead of them.
 * They are late if nothing has arrived for a while, and their sender does not say that it had
 * nothing to send for as long. A receiver that was stopped goes by when its kernel got them.
 */
#include <assert.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "net/tcp/private.h"
#include "util/iov.h"

/* The kernel copies in any order, so the end of a pull, which must land last, takes the buffer. */
#define ORDERED_TAIL sizeof(uint64_t)
/* Enough to hand out the next packet, and little enough to copy if that one is large too. */
#define GLIMPSE (ORDERED_TAIL + RDMUX_TCP_PREFIX + RDMUX_CONN_PEEK_MIN)
/* More than the sender's rounding and an unlucky wake-up; far less than any request's time-out. */
#define LATE (300 * RDMUX_MILLISECOND)
/* More than a peer can have in flight. */
#define MOST_HELD ((size_t)256 << 20)

static uint32_t prefix_at(const uint8_t *bytes)
{
	uint32_t prefix;

	memcpy(&prefix, bytes, sizeof(prefix));
	return le32toh(prefix);
}

static uint32_t length_at(const uint8_t *bytes)
{
	return prefix_at(bytes) % (UINT32_C(1) << RDMUX_TCP_LENGTH_BITS);
}

static size_t buffered(const struct rdmux_tcp_input *input)
{
	return input->end - input->start;
}

static bool is_between_packets(const struct rdmux_tcp *tcp)
{
	const struct rdmux_tcp_delayed *delayed = &tcp->delayed;

	if (delayed->holding)
		return delayed->next_packet == delayed->end;
	return !tcp->input.unread && !buffered(&tcp->input);
}

/* After a quiet spell: 1 if the bytes that wait came late, 0 if not, or the error of a read. */
static RDMUX_APART int came_late(struct rdmux_tcp *tcp)
{
	uint8_t prefix[RDMUX_TCP_PREFIX];
	long got = rdmux_system_result(
		syscall(SYS_recvfrom, tcp->conn.fd, prefix, sizeof(prefix), MSG_PEEK, NULL, NULL));

	if (got <= 0)
		return (int)got;

	uint64_t expected = tcp->delayed.heard_at;

	if (got == sizeof(prefix) && is_between_packets(tcp))
		expected += (prefix_at(prefix) >> RDMUX_TCP_LENGTH_BITS) * RDMUX_TCP_IDLE_UNIT;
	tcp->delayed.heard_at = rdmux_coarse_now() - rdmux_socket_since_input(tcp->conn.fd);
	return tcp->delayed.heard_at > expected + LATE;
}

static int make_room(struct rdmux_tcp_delayed *delayed)
{
	if (delayed->room - delayed->end >= RDMUX_TCP_BATCH)
		return 0;

	size_t room = 2 * RDMUX_MAX(delayed->room, RDMUX_TCP_BATCH);
	uint8_t *bytes = room <= MOST_HELD ? realloc(delayed->bytes, room) : NULL;

	if (!bytes)
		return -ENOMEM;
	delayed->bytes = bytes;
	delayed->room = room;
	return 0;
}

/* The start of a packet, which is all that the input can have left, moves over. */
static RDMUX_COLD int begin_holding(struct rdmux_tcp *tcp)
{
	struct rdmux_tcp_delayed *delayed = &tcp->delayed;
	struct rdmux_tcp_input *input = &tcp->input;
	int err = make_room(delayed);

	if (err)
		return err;
	delayed->holding = true;
	delayed->next_packet = input->unread;
	delayed->end = buffered(input);
	memcpy(delayed->bytes, input->bytes + input->start, delayed->end);
	input->end = input->start;
	return -EAGAIN;
}

static ssize_t read_socket(struct rdmux_tcp *tcp, struct iovec *into, unsigned count)
{
	struct rdmux_tcp_delayed *delayed = &tcp->delayed;
	uint64_t now = rdmux_coarse_now();
	bool quiet = now - delayed->heard_at >= LATE;
	int late = quiet ? came_late(tcp) : 0;

	if (late < 0)
		return late;
	tcp->conn.delays += late;
	if (late && !delayed->holding)
		return begin_holding(tcp);

	ssize_t got = count == 1 ? rdmux_socket_receive(tcp->conn.fd, into->iov_base, into->iov_len)
				 : rdmux_socket_receive_list(tcp->conn.fd, into, count);

	tcp->conn.reads++;
	if (got > 0 && !quiet)
		delayed->heard_at = now;
	return got;
}

static RDMUX_COLD ssize_t read_held(struct rdmux_tcp_delayed *delayed, const struct iovec *into,
				    unsigned count)
{
	size_t length = RDMUX_MIN(delayed->end - delayed->start, rdmux_iov_length(into, count));

	if (delayed->holding)
		return -EAGAIN;
	rdmux_iov_scatter(into, count, 0, delayed->bytes + delayed->start, length);
	delayed->start += length;
	if (delayed->start == delayed->end) {
		free(delayed->bytes);
		*delayed = (struct rdmux_tcp_delayed){ .heard_at = delayed->heard_at };
	}
	return length ? (ssize_t)length : -EAGAIN;
}

/* Reads as from the socket, except that late bytes are held and give -EAGAIN. */
static ssize_t read_bytes(struct rdmux_tcp *tcp, struct iovec *into, unsigned count)
{
	if (rdmux_unlikely(tcp->delayed.bytes))
		return read_held(&tcp->delayed, into, count);
	return read_socket(tcp, into, count);
}

/* Notes what has ended the connection, unless @result is -EAGAIN, and returns it. */
static int read_failed(struct rdmux_tcp *tcp, int result)
{
	if (result == -EAGAIN)
		return result;

	/* The socket tells its error once, and may have told the sender. */
	int err = result ? result : atomic_load(&tcp->output.error);

	if (!err || err == -EPIPE || err == -ECONNRESET)
		err = rdmux_conn_fail(&tcp->conn, -ECONNRESET,
				      "it has ended, or closed its TCP connection");
	else
		err = rdmux_conn_fail(&tcp->conn, err, "the TCP connection broke: %s",
				      strerror(-err));
	return tcp->input.error = err;
}

/* Reads more into the buffer, which holds less than a packet's visible part. */
static int fill(struct rdmux_tcp *tcp)
{
	struct rdmux_tcp_input *input = &tcp->input;
	size_t held = buffered(input);
	size_t room = (input->after_large ? GLIMPSE : RDMUX_TCP_BATCH) - held;

	if (input->error)
		return input->error;
	if (held)
		memmove(input->bytes, input->bytes + input->start, held);
	input->start = 0;
	input->end = held;

	ssize_t got = read_bytes(tcp, &(struct iovec){ input->bytes + held, room }, 1);

	if (got <= 0)
		return read_failed(tcp, got);
	input->end += got;
	input->drained = (size_t)got < room;
	return 0;
}

static bool is_packet_length(uint32_t length)
{
	return length && length <= RDMUX_TCP_PACKET_MAX;
}

static int check_length(struct rdmux_tcp *tcp, uint32_t length)
{
	if (rdmux_likely(is_packet_length(length)))
		return 0;
	return tcp->input.error = rdmux_conn_fail(
		       &tcp->conn, -EPROTO,
		       "it sent a packet of %u bytes, and the protocol allows 1 to %zu", length,
		       RDMUX_TCP_PACKET_MAX);
}

/* Whether the buffer holds enough of the next packet to hand it out, or to refuse it. */
static bool packet_is_visible(const struct rdmux_tcp_input *input)
{
	if (buffered(input) < RDMUX_TCP_PREFIX)
		return false;

	uint32_t length = length_at(input->bytes + input->start);

	return buffered(input) - RDMUX_TCP_PREFIX >= RDMUX_MIN(length, RDMUX_CONN_PEEK_MIN) ||
	       !is_packet_length(length);
}

static int open_packet(struct rdmux_tcp *tcp)
{
	struct rdmux_tcp_input *input = &tcp->input;

	while (!packet_is_visible(input)) {
		/* Asking again at once would only delay the packets that the last read brought. */
		if (input->drained) {
			input->drained = false;
			return -EAGAIN;
		}

		int err = fill(tcp);

		if (err)
			return err;
	}

	uint32_t length = length_at(input->bytes + input->start);

	if (check_length(tcp, length))
		return input->error;
	input->start += RDMUX_TCP_PREFIX;
	input->packet = (struct rdmux_conn_packet){
		.bytes = input->bytes + input->start,
		.length = length,
		.present = RDMUX_MIN(length, buffered(input)),
	};
	input->start += input->packet.present;
	input->unread = length - input->packet.present;
	input->after_large = length >= RDMUX_TCP_LARGE;
	return 0;
}

int rdmux_tcp_peek(struct rdmux_conn *conn, struct rdmux_conn_packet *packet)
{
	struct rdmux_tcp *tcp = rdmux_tcp_of(conn);
	int err = tcp->input.packet.length ? 0 : open_packet(tcp);

	if (!err)
		*packet = tcp->input.packet;
	return err;
}

/* Reads up to @length bytes @into place, and a glimpse of what follows into the empty buffer. */
static ssize_t read_through(struct rdmux_tcp *tcp, const struct iovec *into, unsigned count,
			    size_t length)
{
	struct rdmux_tcp_input *input = &tcp->input;
	size_t ahead = input->after_large ? GLIMPSE : RDMUX_TCP_BATCH;
	struct iovec list[RDMUX_CONN_IOV_MAX + 1];

	assert(count <= RDMUX_CONN_IOV_MAX);
	if (input->error)
		return input->error;
	count = rdmux_iov_slice(into, count, 0, length, list);
	list[count++] = (struct iovec){ input->bytes, ahead };

	ssize_t got = read_bytes(tcp, list, count);

	if (got <= 0)
		return read_failed(tcp, got);

	size_t placed = RDMUX_MIN((size_t)got, length);

	input->start = 0;
	input->end = got - placed;
	input->drained = (size_t)got < length + ahead;
	return placed;
}

ssize_t rdmux_tcp_pull(struct rdmux_conn *conn, const struct iovec *into, unsigned count)
{
	struct rdmux_tcp *tcp = rdmux_tcp_of(conn);
	struct rdmux_tcp_input *input = &tcp->input;
	size_t wanted = rdmux_iov_length(into, count);
	ssize_t placed = 0;

	if (!buffered(input))
		placed = read_through(tcp, into, count, wanted - RDMUX_MIN(wanted, ORDERED_TAIL));
	if (placed < 0)
		return placed == -EAGAIN ? 0 : placed;

	size_t copied = RDMUX_MIN(wanted - placed, buffered(input));

	rdmux_iov_scatter(into, count, placed, input->bytes + input->start, copied);
	input->start += copied;
	input->unread -= placed + copied;
	return placed + copied;
}

void rdmux_tcp_consume(struct rdmux_conn *conn)
{
	rdmux_tcp_of(conn)->input.packet.length = 0;
}

/* 0, -EAGAIN if more has to be read first, or -EPROTO. */
static int next_held_packet(struct rdmux_tcp *tcp, struct rdmux_conn_packet *packet)
{
	struct rdmux_tcp_delayed *delayed = &tcp->delayed;
	size_t start = delayed->next_packet + RDMUX_TCP_PREFIX;

	if (start > delayed->end)
		return -EAGAIN;

	uint32_t length = length_at(delayed->bytes + delayed->next_packet);
	int err = check_length(tcp, length);

	if (err || length > delayed->end - start)
		return err ? err : -EAGAIN;
	*packet = (struct rdmux_conn_packet){ delayed->bytes + start, length, length };
	delayed->next_packet = start + length;
	return 0;
}

int rdmux_tcp_look_ahead(struct rdmux_conn *conn, struct rdmux_conn_packet *packet)
{
	struct rdmux_tcp *tcp = rdmux_tcp_of(conn);
	struct rdmux_tcp_delayed *delayed = &tcp->delayed;
	int err = tcp->input.error;

	while (!err && (err = next_held_packet(tcp, packet)) == -EAGAIN) {
		ssize_t got = make_room(delayed);

		if (!got)
			got = read_socket(tcp,
					  &(struct iovec){ delayed->bytes + delayed->end,
							   delayed->room - delayed->end },
					  1);
		/* A send gives EPIPE after an orderly close, and another error after a reset. */
		if (got == -EPIPE || (!got && (!tcp->output.error || tcp->output.error == -EPIPE)))
			return -ESHUTDOWN;
		if (got <= 0)
			return read_failed(tcp, (int)got);
		delayed->end += (size_t)got;
		err = 0;
	}
	return err;
}

void rdmux_tcp_go_on(struct rdmux_conn *conn)
{
	rdmux_tcp_of(conn)->delayed.holding = false;
	rdmux_tcp_of(conn)->input.drained = false;
}

bool rdmux_tcp_park(struct rdmux_conn *conn)
{
	struct rdmux_tcp *tcp = rdmux_tcp_of(conn);
	const struct rdmux_tcp_input *input = &tcp->input;
	bool sending = rdmux_load(&tcp->output.waiting);

	conn->events = EPOLLIN | (sending ? EPOLLOUT : 0);
	if (input->error)
		return false;
	if (tcp->delayed.bytes)
		return tcp->delayed.holding;
	if (!input->packet.length)
		return !packet_is_visible(input);
	return input->packet.present < input->packet.length && !buffered(input);
}

void rdmux_tcp_ready(struct rdmux_conn *conn, uint32_t events)
{
	rdmux_tcp_of(conn)->input.drained = false;
}
