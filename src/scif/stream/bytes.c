/* bytes.c: sending and receiving on a stream. A wait polls for a moment, and then sleeps. */
#include "core/progress.h"
#include "net/tcp/socket.h"
#include "runtime/timer.h"
#include "scif/stream/await.h"
#include "scif/stream/linger.h"
#include "scif/stream/private.h"

/* One call's work. Each step below returns 0 or the error that stopped it. */
struct transfer {
	struct rdmux_stream *link;
	int fd;
	bool block;
	size_t length, done;
};

static size_t left_of(const struct transfer *transfer)
{
	return transfer->length - transfer->done;
}

static int await_room(const struct transfer *transfer)
{
	int events = rdmux_await(transfer->fd, POLLOUT | POLLRDHUP, RDMUX_FOREVER);

	return events < 0 ? events : rdmux_stream_check(transfer->link, transfer->fd);
}

/* A blocking socket does by itself what rdmux_await has to prepare for. */
static int await_bytes(const struct transfer *transfer)
{
	uint8_t byte;

	rdmux_progress_hand_over(0);

	long got = rdmux_socket_result(
		syscall(SYS_recvfrom, transfer->fd, &byte, 1, MSG_PEEK, NULL, NULL));

	if (got == -EAGAIN)
		got = rdmux_await(transfer->fd, POLLIN, RDMUX_FOREVER);
	return got > 0 ? 0 : got ? (int)got : -ECONNRESET;
}

static int send_to_ring(struct transfer *transfer, const uint8_t *from)
{
	struct rdmux_byte_ring *ring = transfer->link->out;
	struct rdmux_byte_cursor *cursor = &transfer->link->end->sending.cursor;
	struct rdmux_spin spin = { 0 };

	for (;;) {
		int moved = rdmux_byte_ring_put(ring, cursor, transfer->fd, from + transfer->done,
						left_of(transfer));

		if (moved < 0)
			return moved;
		transfer->done += moved;
		if (!left_of(transfer) || !transfer->block)
			break;
		if (moved) {
			spin = (struct rdmux_spin){ 0 };
		} else if (!rdmux_spin_on(&spin)) {
			int err = rdmux_byte_ring_show_full(ring, cursor, transfer->fd);

			err = err ? err : await_room(transfer);
			if (err)
				return err;
		}
	}
	rdmux_byte_ring_show_full(ring, cursor, transfer->fd);
	return transfer->done ? 0 : rdmux_stream_check(transfer->link, transfer->fd);
}

static int send_to_socket(struct transfer *transfer, const uint8_t *from)
{
	/* TCP itself would take one more message for a peer that has closed. */
	int err = rdmux_stream_check(transfer->link, transfer->fd);

	while (!err) {
		if (rdmux_stream_heard_goodbye(transfer->link))
			return -ECONNRESET;

		long sent =
			rdmux_socket_send(transfer->fd, from + transfer->done, left_of(transfer));

		if (sent < 0 && sent != -EAGAIN)
			return (int)sent;
		transfer->done += RDMUX_MAX(sent, 0);
		rdmux_linger_if_needed(transfer->link, transfer->fd, false);
		if (!left_of(transfer) || !transfer->block)
			break;
		err = await_room(transfer);
	}
	return err;
}

static int receive_what_waits(struct transfer *transfer, uint8_t *to)
{
	struct rdmux_byte_ring *ring = transfer->link->in;
	struct rdmux_byte_cursor *cursor = &transfer->link->end->receiving.cursor;
	int err = 0;

	/* Bytes that were sent before the end come first, so count them after asking. */
	if (!rdmux_byte_ring_waiting(ring, cursor, 1))
		err = rdmux_stream_check(transfer->link, transfer->fd);

	size_t waiting = rdmux_byte_ring_waiting(ring, cursor, transfer->length);

	if (waiting) {
		rdmux_byte_ring_claim(ring, cursor, waiting);
		transfer->done = rdmux_byte_ring_take(ring, cursor, transfer->fd, to, waiting);
	}
	return err;
}

static int receive_from_ring(struct transfer *transfer, uint8_t *to)
{
	struct rdmux_byte_ring *ring = transfer->link->in;
	struct rdmux_byte_cursor *cursor = &transfer->link->end->receiving.cursor;

	for (;;) {
		struct rdmux_spin spin = { 0 };

		rdmux_byte_ring_claim(ring, cursor, left_of(transfer));
		do {
			size_t moved = rdmux_byte_ring_take(ring, cursor, transfer->fd,
							    to + transfer->done, left_of(transfer));

			transfer->done += moved;
			if (!left_of(transfer))
				return 0;
			if (moved)
				spin = (struct rdmux_spin){ 0 };
		} while (rdmux_spin_on(&spin));

		rdmux_byte_ring_claim(ring, cursor, 0);
		if (rdmux_byte_ring_waiting(ring, cursor, 1))
			continue;

		int err = await_bytes(transfer);

		if (!err && !rdmux_byte_ring_waiting(ring, cursor, 1))
			err = rdmux_stream_check(transfer->link, transfer->fd);
		if (err && (err != -ECONNRESET || !rdmux_byte_ring_waiting(ring, cursor, 1)))
			return err;
	}
}

static int receive_from_socket(struct transfer *transfer, uint8_t *to)
{
	struct rdmux_spin spin = { 0 };
	int err = 0;

	while (!err) {
		long got =
			rdmux_socket_result(syscall(SYS_recvfrom, transfer->fd, to + transfer->done,
						    left_of(transfer), MSG_DONTWAIT, NULL, NULL));

		if (got <= 0 && got != -EAGAIN)
			return got ? (int)got : -ECONNRESET;
		transfer->done += RDMUX_MAX(got, 0);
		if (!left_of(transfer) || !transfer->block)
			break;
		if (got > 0)
			spin = (struct rdmux_spin){ 0 };
		else if (!rdmux_spin_on(&spin))
			err = await_bytes(transfer);
	}
	return err;
}

static void enter(struct rdmux_stream_direction *direction)
{
	if (rdmux_unlikely(pthread_mutex_lock(&direction->lock) == EOWNERDEAD))
		pthread_mutex_consistent(&direction->lock);
}

/* The direction's lock keeps other writers away, so this needs no atomic addition. */
static void count(_Atomic uint64_t *counter, _Atomic uint64_t *shown, uint64_t amount)
{
	amount += atomic_load_explicit(counter, memory_order_relaxed);
	atomic_store_explicit(counter, amount, memory_order_relaxed);
	atomic_store_explicit(shown, amount, memory_order_relaxed);
}

static int outcome_of(const struct transfer *transfer, int err)
{
	if (rdmux_unlikely(err))
		err = rdmux_stream_failed(transfer->link, err);
	return transfer->done ? (int)transfer->done : err;
}

int rdmux_stream_send(struct rdmux_stream *link, int fd, const uint8_t *from, int length,
		      bool block)
{
	struct transfer transfer = { .link = link, .fd = fd, .block = block, .length = length };
	int err = atomic_load_explicit(&link->end->ended, memory_order_relaxed);

	if (err)
		return err;
	enter(&link->end->sending);
	err = link->segment ? send_to_ring(&transfer, from) : send_to_socket(&transfer, from);
	count(&link->sends, &link->shown->sends, transfer.done != 0);
	count(&link->bytes_sent, &link->shown->bytes_sent, transfer.done);
	pthread_mutex_unlock(&link->end->sending.lock);
	return outcome_of(&transfer, err);
}

int rdmux_stream_receive(struct rdmux_stream *link, int fd, uint8_t *to, int length, bool block)
{
	struct transfer transfer = { .link = link, .fd = fd, .block = block, .length = length };
	int err;

	enter(&link->end->receiving);
	if (!link->segment)
		err = receive_from_socket(&transfer, to);
	else
		err = block ? receive_from_ring(&transfer, to) : receive_what_waits(&transfer, to);
	count(&link->bytes_received, &link->shown->bytes_received, transfer.done);
	pthread_mutex_unlock(&link->end->receiving.lock);
	return outcome_of(&transfer, err);
}
