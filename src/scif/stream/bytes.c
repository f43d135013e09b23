/*
 * bytes.c: sending and receiving on a stream. A wait polls for a moment, and then sleeps.
 *
 * A signal handler may find that its own thread has the turn. Its send then finishes the one
 * beneath it first, so a message stays whole. Its receive takes the next bytes, and the one beneath
 * goes on with those that follow.
 */
#include "net/tcp/socket.h"
#include "runtime/timer.h"
#include "scif/stream/attempt.h"
#include "scif/stream/await.h"
#include "scif/stream/linger.h"
#include "scif/stream/private.h"
#include "util/lock.h"

#define SHORT_MESSAGE 1024

/* One call's work. Each step below returns 0 or the error that stopped it. */
struct transfer {
	struct rdmux_stream *stream;
	int fd;
	bool block, sending;
	/* Receiving. */
	size_t length, done;
	/* Sending. */
	struct rdmux_byte_message message;
	size_t lost;              /* put in the ring, but nobody will take them */
	atomic_bool over;         /* no more of the message goes */
	struct transfer *beneath; /* the send on this stream that a handler has interrupted */
};

/* The transfer that this thread is working on, unless it sleeps. */
static RDMUX_PER_THREAD struct transfer *awake;

static struct transfer *work_on(struct transfer *transfer)
{
	struct transfer *before = awake;

	rdmux_handler_fence();
	awake = transfer;
	rdmux_handler_fence();
	return before;
}

static size_t left_of(const struct transfer *transfer)
{
	return transfer->length - transfer->done;
}

static size_t unsent(const struct transfer *transfer)
{
	return rdmux_byte_message_left(&transfer->message,
				       transfer->stream->end->sending.cursor.position);
}

/* Cuts the message to what has gone. A handler that comes in between finds the same length. */
static RDMUX_COLD void conclude(struct transfer *transfer)
{
	struct rdmux_byte_message *message = &transfer->message;

	rdmux_store(&transfer->over, true);
	rdmux_handler_fence();

	uint64_t gone = transfer->stream->end->sending.cursor.position - message->start;

	if (gone < message->length)
		message->length = gone;
}

static RDMUX_COLD int await_room(struct transfer *transfer)
{
	work_on(NULL);

	int events = rdmux_await(transfer->fd, POLLOUT | POLLRDHUP, RDMUX_FOREVER);

	work_on(transfer);
	return events < 0 ? events : rdmux_stream_check(transfer->stream, transfer->fd);
}

/* A blocking socket does by itself what rdmux_await has to prepare for. */
static RDMUX_COLD int await_bytes(struct transfer *transfer)
{
	uint8_t byte;

	work_on(NULL);
	rdmux_prepare_to_sleep();

	long got = rdmux_system_result(
		syscall(SYS_recvfrom, transfer->fd, &byte, 1, MSG_PEEK, NULL, NULL));

	rdmux_nesting_enter();
	if (got == -EAGAIN)
		got = rdmux_await(transfer->fd, POLLIN, RDMUX_FOREVER);
	work_on(transfer);
	return got > 0 ? 0 : got ? (int)got : -ECONNRESET;
}

static int send_to_ring(struct transfer *transfer, bool block)
{
	struct rdmux_byte_ring *ring = transfer->stream->out;
	struct rdmux_byte_cursor *cursor = &transfer->stream->end->sending.cursor;
	struct rdmux_spin spin = { 0 };
	size_t moved;

	for (;;) {
		if (rdmux_unlikely(transfer->stream->severed == transfer->fd))
			return -EBADF;

		int err =
			rdmux_byte_ring_put(ring, cursor, transfer->fd, &transfer->message, &moved);

		if (err && transfer->stream->severed != transfer->fd)
			transfer->lost = RDMUX_MAX(transfer->lost, moved);
		if (err)
			return err;
		if (!unsent(transfer) || !block)
			break;
		if (moved) {
			spin = (struct rdmux_spin){ 0 };
		} else if (!rdmux_spin_on(&spin)) {
			err = rdmux_byte_ring_show_full(ring, cursor, transfer->fd);
			if (err || (err = await_room(transfer)))
				return err;
		}
	}
	rdmux_byte_ring_show_full(ring, cursor, transfer->fd);
	return moved ? 0 : rdmux_stream_check(transfer->stream, transfer->fd);
}

static RDMUX_APART int send_to_socket(struct transfer *transfer, bool block)
{
	const struct rdmux_byte_message *message = &transfer->message;
	/* TCP itself would take one more message for a peer that has closed. */
	int err = rdmux_stream_check(transfer->stream, transfer->fd);

	while (!err) {
		struct rdmux_attempt attempt;

		if (rdmux_stream_heard_goodbye(transfer->stream))
			return -ECONNRESET;
		rdmux_attempt_begin(&attempt, &transfer->stream->end->sending.cursor.position);
		err = rdmux_attempt_finish(&attempt, SYS_sendmmsg, transfer->fd,
					   message->bytes + (attempt.before - message->start),
					   rdmux_byte_message_left(message, attempt.before));
		if (err && err != -EAGAIN)
			return err;
		rdmux_linger_after_send(transfer->stream, transfer->fd);
		if (!unsent(transfer) || !block)
			return 0;
		err = await_room(transfer);
	}
	return err;
}

/* Anybody on this thread may call it, at any point of the transfer and any number of times. */
static int push(struct transfer *transfer, bool block)
{
	uint64_t position = transfer->stream->end->sending.cursor.position;

	if (transfer->message.start == RDMUX_NOWHERE)
		rdmux_store(&transfer->message.start, position);
	if (transfer->over)
		conclude(transfer);

	struct transfer *before = work_on(transfer);
	int err = transfer->stream->segment ? send_to_ring(transfer, block)
					    : send_to_socket(transfer, block);

	work_on(before);
	return err;
}

/* Before a handler returns to the sends from @beneath down, which may write to the ring again. */
static RDMUX_COLD void protect_from(const struct transfer *beneath, int fd)
{
	struct rdmux_stream *stream = beneath->stream;

	for (unsigned round = 0; stream->segment && beneath; beneath = beneath->beneath)
		while (rdmux_byte_ring_is_at_risk(stream->out, &stream->end->sending.cursor,
						  &beneath->message) &&
		       !rdmux_stream_check(stream, fd))
			rdmux_back_off(round++);
}

void rdmux_stream_catch_up(void)
{
	struct transfer *transfer = awake;

	rdmux_attempt_take_over();
	if (!transfer || !transfer->stream->segment)
		return;

	struct rdmux_stream *stream = transfer->stream;
	struct rdmux_byte_cursor *sender = &stream->end->sending.cursor;

	if (!transfer->sending) {
		rdmux_byte_ring_settle(stream->in, &stream->end->receiving.cursor, transfer->fd,
				       false);
		return;
	}
	rdmux_byte_ring_settle(stream->out, sender, transfer->fd, true);
	/* The handler may never return, and leave half of a put. */
	if (transfer->message.writing == sender->position) {
		push(transfer, false);
		if (transfer->beneath)
			protect_from(transfer->beneath, transfer->fd);
	}
}

void rdmux_stream_sever(struct rdmux_stream *stream, int fd)
{
	struct transfer *transfer = awake;

	rdmux_stream_catch_up();
	if (transfer && transfer->sending && transfer->stream == stream && transfer->fd == fd) {
		push(transfer, false);
		conclude(transfer);
		protect_from(transfer, fd);
	}
	stream->severed = fd;
	if (!stream->segment)
		rdmux_linger_before_close(stream, fd);
}

static int receive_what_waits(struct transfer *transfer, uint8_t *to)
{
	struct rdmux_byte_ring *ring = transfer->stream->in;
	struct rdmux_byte_cursor *cursor = &transfer->stream->end->receiving.cursor;
	int err = 0;

	/* Bytes that were sent before the end come first, so count them after asking. */
	if (!rdmux_byte_ring_waiting(ring, 1))
		err = rdmux_stream_check(transfer->stream, transfer->fd);
	for (size_t waiting;
	     !transfer->done && (waiting = rdmux_byte_ring_waiting(ring, transfer->length));) {
		rdmux_byte_ring_claim(ring, waiting);
		transfer->done = rdmux_byte_ring_take(ring, cursor, transfer->fd, to, 1, waiting);
	}
	return err;
}

static int receive_from_ring(struct transfer *transfer, uint8_t *to)
{
	struct rdmux_byte_ring *ring = transfer->stream->in;
	struct rdmux_byte_cursor *cursor = &transfer->stream->end->receiving.cursor;
	/* A short message comes line by line. It is taken at once, so no handler gets half. */
	size_t least = transfer->length <= SHORT_MESSAGE ? transfer->length : 1;

	for (;;) {
		struct rdmux_spin spin = { 0 };

		rdmux_byte_ring_claim(ring, left_of(transfer));
		do {
			size_t moved =
				rdmux_byte_ring_take(ring, cursor, transfer->fd,
						     to + transfer->done, least, left_of(transfer));

			transfer->done += moved;
			if (!left_of(transfer))
				return 0;
			if (moved)
				spin = (struct rdmux_spin){ 0 };
		} while (rdmux_spin_on(&spin));

		rdmux_byte_ring_claim(ring, 0);
		if (rdmux_byte_ring_waiting(ring, 1)) {
			least = 1;
			continue;
		}

		int err = await_bytes(transfer);

		if (!err && !rdmux_byte_ring_waiting(ring, 1))
			err = rdmux_stream_check(transfer->stream, transfer->fd);
		if (err && (err != -ECONNRESET || !rdmux_byte_ring_waiting(ring, 1)))
			return err;
	}
}

static RDMUX_APART int receive_from_socket(struct transfer *transfer, uint8_t *to)
{
	struct rdmux_spin spin = { 0 };
	int err = 0;

	while (!err) {
		long got =
			rdmux_system_result(syscall(SYS_recvfrom, transfer->fd, to + transfer->done,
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

/* False if this thread has the turn already, in a call that a handler has interrupted. */
static bool take_turn(struct rdmux_stream_direction *direction)
{
	if (rdmux_is_nested())
		rdmux_stream_catch_up();

	int err = pthread_mutex_lock(&direction->lock);

	if (rdmux_unlikely(err == EOWNERDEAD))
		pthread_mutex_consistent(&direction->lock);
	return err != EDEADLK;
}

/* The direction's lock keeps other writers away, so this needs no atomic addition. */
static void count(_Atomic uint64_t *counter, _Atomic uint64_t *shown, uint64_t amount)
{
	rdmux_add(counter, amount);
	rdmux_store(shown, rdmux_load(counter));
}

static int outcome_of(struct rdmux_stream *stream, size_t done, int err)
{
	if (rdmux_unlikely(err))
		err = rdmux_stream_failed(stream, err);
	return done ? (int)done : err;
}

/* True if the send beneath a handler's is out of the way. If not, *err says why, or is 0. */
static RDMUX_COLD bool finish_first(struct transfer *beneath, bool block, int *err)
{
	*err = push(beneath, block && beneath->block);
	if (beneath->block && unsent(beneath) && *err != -EBADF)
		return false;
	conclude(beneath);
	return true;
}

RDMUX_FLAT int rdmux_stream_send(struct rdmux_stream *stream, int fd, const uint8_t *from,
				 int length, bool block)
{
	int err = rdmux_load(&stream->end->ended);

	if (err)
		return err;

	bool locked = take_turn(&stream->end->sending);
	struct transfer transfer = {
		.stream = stream,
		.fd = fd,
		.block = block,
		.sending = true,
		.message = { from, RDMUX_NOWHERE, length, RDMUX_NOWHERE },
		.beneath = locked ? NULL : stream->sending,
	};
	size_t done = 0;

	if (rdmux_likely(!transfer.beneath) || finish_first(transfer.beneath, block, &err)) {
		rdmux_handler_fence();
		stream->sending = &transfer;
		rdmux_handler_fence();
		err = push(&transfer, block);
		if (rdmux_unlikely(unsent(&transfer)))
			conclude(&transfer);
		rdmux_handler_fence();
		stream->sending = transfer.beneath;
		done = transfer.message.length - transfer.lost;
	}
	if (rdmux_unlikely(transfer.beneath))
		protect_from(transfer.beneath, fd);
	count(&stream->sends, &stream->shown->sends, done != 0);
	count(&stream->bytes_sent, &stream->shown->bytes_sent, done);
	if (locked)
		pthread_mutex_unlock(&stream->end->sending.lock);
	return outcome_of(stream, done, err);
}

RDMUX_FLAT int rdmux_stream_receive(struct rdmux_stream *stream, int fd, uint8_t *to, int length,
				    bool block)
{
	struct transfer transfer = { .stream = stream, .fd = fd, .block = block, .length = length };
	bool locked = take_turn(&stream->end->receiving);
	struct transfer *before = work_on(&transfer);
	int err;

	if (!stream->segment)
		err = receive_from_socket(&transfer, to);
	else
		err = block ? receive_from_ring(&transfer, to) : receive_what_waits(&transfer, to);
	work_on(before);
	count(&stream->bytes_received, &stream->shown->bytes_received, transfer.done);
	if (locked)
		pthread_mutex_unlock(&stream->end->receiving.lock);
	return outcome_of(stream, transfer.done, err);
}
