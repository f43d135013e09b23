/* stream.c: a stream's life, its state, and the owners of its ends. */
#include <endian.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "net/tcp/socket.h"
#include "runtime/engine.h"
#include "scif/stream/await.h"
#include "scif/stream/linger.h"
#include "scif/stream/private.h"
#include "util/clock.h"
#include "util/descriptor.h"
#include "util/lock.h"
#include "util/segment.h"

#define HUNG_UP (POLLHUP | POLLRDHUP | POLLERR)

/* An owner as TCP carries it. Numbers are little-endian. */
struct owner_record {
	struct in6_addr host;
	uint64_t token;
	uint16_t slot, endpoint;
	uint32_t reserved;
};

static struct rdmux_list streams = RDMUX_LIST_INIT(streams); /* under the engine lock */
static struct rdmux_status_stream unseen;

/*
 * A process that is killed in mid-call must not lock out those it shared the end with, and a signal
 * handler must learn that its own thread has the lock.
 */
static void init_shared_lock(pthread_mutex_t *lock)
{
	pthread_mutexattr_t attributes;

	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
	pthread_mutex_init(lock, &attributes);
	pthread_mutexattr_destroy(&attributes);
}

static struct rdmux_stream *create(void)
{
	struct rdmux_stream *stream = calloc(1, sizeof(*stream));

	if (!stream)
		return NULL;
	stream->end = mmap(NULL, sizeof(*stream->end), PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (stream->end == MAP_FAILED) {
		free(stream);
		return NULL;
	}
	stream->aside = -1;
	stream->severed = -1;
	stream->spare = -1;
	stream->end->holders = 1;
	stream->shown = &unseen;
	init_shared_lock(&stream->end->sending.lock);
	init_shared_lock(&stream->end->receiving.lock);
	rdmux_engine_guard();
	rdmux_list_append(&streams, &stream->node);
	return stream;
}

int rdmux_stream_segment(void)
{
	return rdmux_segment_create("rdmux-dedicated", sizeof(struct rdmux_stream_segment));
}

int rdmux_stream_on_segment(int segment, bool caller, struct rdmux_stream **stream_out)
{
	struct rdmux_stream_segment *shared = rdmux_segment_map(segment, 0, sizeof(*shared), true);

	if (!shared)
		return -errno;

	struct rdmux_stream *stream = create();

	if (!stream) {
		munmap(shared, sizeof(*shared));
		return -ENOMEM;
	}
	stream->segment = shared;
	stream->ours = &shared->boards[!caller];
	stream->out = &shared->rings[!caller];
	stream->theirs = &shared->boards[caller];
	stream->in = &shared->rings[caller];
	*stream_out = stream;
	return 0;
}

int rdmux_stream_on_tcp(int aside, struct rdmux_stream **stream_out)
{
	struct rdmux_stream *stream = create();

	if (!stream)
		return -ENOMEM;
	/* The peer's owner waits for our host to acknowledge its record. */
	setsockopt(aside, IPPROTO_TCP, TCP_QUICKACK, &(int){ 1 }, sizeof(int));
	stream->aside = aside;
	stream->aside_inode = rdmux_descriptor_socket(aside);
	*stream_out = stream;
	return 0;
}

/* A program that closes all but its endpoint closes this too. Messages go on working. */
static bool has_aside(const struct rdmux_stream *stream)
{
	return rdmux_descriptor_socket(stream->aside) == stream->aside_inode;
}

void rdmux_stream_say_goodbye(const struct rdmux_stream *stream)
{
	if (has_aside(stream))
		rdmux_socket_send(stream->aside, "", 1);
}

bool rdmux_stream_heard_goodbye(const struct rdmux_stream *stream)
{
	return rdmux_socket_queued(stream->aside, SIOCINQ) % sizeof(struct owner_record) == 1 &&
	       has_aside(stream);
}

void rdmux_stream_note_fork(void)
{
	rdmux_list_for_each(node, &streams)
		rdmux_container_of(node, struct rdmux_stream, node)->end->holders++;
}

void rdmux_stream_leave_all(void)
{
	rdmux_list_for_each(node, &streams)
		rdmux_linger_leave(rdmux_container_of(node, struct rdmux_stream, node));
}

void rdmux_stream_prepare_close(struct rdmux_stream *stream, int fd)
{
	atomic_compare_exchange_strong(&stream->severed, &(int){ fd }, -1);
	if (!stream->segment)
		rdmux_linger_before_close(stream, fd);
}

static void count_stream(const struct rdmux_stream *stream, struct rdmux_counters *counters)
{
	rdmux_count_add(
		&counters->of[RDMUX_FRONT_END_SCIF]
			     [stream->segment ? RDMUX_PATH_SHM : RDMUX_PATH_TCP],
		&(struct rdmux_count){ stream->sends, stream->bytes_sent, stream->bytes_received });
}

void rdmux_stream_add_counts(struct rdmux_counters *counters)
{
	rdmux_list_for_each(node, &streams)
		count_stream(rdmux_container_of(node, struct rdmux_stream, node), counters);
}

void rdmux_stream_forget_counts(void)
{
	rdmux_list_for_each(node, &streams) {
		struct rdmux_stream *stream = rdmux_container_of(node, struct rdmux_stream, node);

		stream->sends = stream->bytes_sent = stream->bytes_received = 0;
		stream->sending = NULL;
	}
}

void rdmux_stream_show(struct rdmux_stream *stream, struct rdmux_status_endpoint *record)
{
	if (!rdmux_status_has_place(&record->stamp))
		return;
	if (stream->shown != &record->stream)
		stream->shown = &record->stream;
	stream->shown->tcp = !stream->segment;
	stream->shown->present = true;
}

void rdmux_stream_free(struct rdmux_stream *stream)
{
	rdmux_engine_lock();
	count_stream(stream, rdmux_status_begin_settling());
	stream->shown->present = false;
	rdmux_status_end_settling();
	rdmux_list_remove(&stream->node);
	rdmux_linger_leave(stream);
	rdmux_engine_unlock();
	if (stream->segment)
		munmap(stream->segment, sizeof(*stream->segment));
	else if (has_aside(stream))
		rdmux_descriptor_close(stream->aside);
	munmap(stream->end, sizeof(*stream->end));
	free(stream);
}

bool rdmux_stream_is_tcp(const struct rdmux_stream *stream)
{
	return !stream->segment;
}

int rdmux_stream_failed(struct rdmux_stream *stream, int err)
{
	int none = 0;

	if (err == -ETIMEDOUT || err == -EHOSTUNREACH || err == -ENETUNREACH)
		err = -ENODEV;
	else if (err == -EPIPE || err == -ECONNRESET)
		err = -ECONNRESET;
	else
		return err;
	return atomic_compare_exchange_strong(&stream->end->ended, &none, err) ? err : none;
}

static int note_events(struct rdmux_stream *stream, int fd, short reported)
{
	int cause = 0;

	if (reported & POLLNVAL)
		return -EBADF;
	if (!(reported & HUNG_UP))
		return 0;
	if (reported & POLLERR)
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){ sizeof(cause) });
	return rdmux_stream_failed(stream, cause ? -cause : -ECONNRESET);
}

RDMUX_APART int rdmux_stream_check(struct rdmux_stream *stream, int fd)
{
	int err = atomic_load(&stream->end->ended);

	return err ? err : note_events(stream, fd, rdmux_descriptor_events(fd, POLLRDHUP));
}

int rdmux_stream_check_quickly(struct rdmux_stream *stream, int fd)
{
	if (!stream->segment)
		return rdmux_stream_check(stream, fd);

	/* Both parts only grow, so their sum changes when either does. */
	uint64_t now = rdmux_coarse_now() + stream->theirs->closes;

	if (now == atomic_load(&stream->checked_at))
		return atomic_load(&stream->end->ended);

	int err = rdmux_stream_check(stream, fd);

	atomic_store(&stream->checked_at, now);
	return err;
}

void rdmux_stream_note_close(struct rdmux_stream *stream)
{
	if (stream->segment)
		atomic_fetch_add(&stream->ours->closes, 1);
}

short rdmux_stream_events(struct rdmux_stream *stream, int fd, short reported)
{
	bool ended = note_events(stream, fd, reported), readable, writable;

	if (stream->segment) {
		readable = rdmux_byte_ring_waiting(stream->in, 1);
		writable = rdmux_byte_ring_has_room(stream->out, &stream->end->sending.cursor);
	} else {
		readable = ended ? rdmux_socket_queued(fd, SIOCINQ) : reported & POLLIN;
		writable = reported & POLLOUT;
	}
	return (readable ? POLLIN : 0) | (ended ? POLLHUP : writable ? POLLOUT : 0);
}

/* Waits until the record is at the other host, or the stream might overtake it. */
static int send_owner(struct rdmux_stream *stream, const struct rdmux_stream_owner *owner)
{
	struct owner_record record = {
		.host = owner->address.host,
		.token = htole64(owner->token),
		.slot = htole16(owner->address.slot),
		.endpoint = htole16(owner->endpoint),
	};
	ssize_t sent = has_aside(stream) ? rdmux_socket_send(stream->aside, &record, sizeof(record))
					 : -EBADF;
	int err = sent < 0 ? rdmux_stream_failed(stream, (int)sent) : 0;

	for (unsigned round = 0; !err && rdmux_socket_queued(stream->aside, SIOCOUTQ); round++) {
		rdmux_back_off(round);
		err = rdmux_stream_check(stream, stream->aside);
	}
	return err;
}

int rdmux_stream_own(struct rdmux_stream *stream, const struct rdmux_stream_owner *owner)
{
	if (atomic_exchange(&stream->end->owned, true))
		return -EBUSY;
	if (!stream->segment)
		return send_owner(stream, owner);
	stream->ours->owner = *owner;
	atomic_store(&stream->ours->has_owner, true);
	return 0;
}

/* The record stays in the socket, for every other process that holds this end. */
static bool peek_owner(const struct rdmux_stream *stream, struct rdmux_stream_owner *owner)
{
	struct owner_record record;

	if (!has_aside(stream) || syscall(SYS_recvfrom, stream->aside, &record, sizeof(record),
					  MSG_PEEK | MSG_DONTWAIT, NULL, NULL) != sizeof(record))
		return false;
	*owner = (struct rdmux_stream_owner){
		.address = { .host = record.host, .slot = le16toh(record.slot) },
		.endpoint = le16toh(record.endpoint),
		.token = le64toh(record.token),
	};
	return true;
}

bool rdmux_stream_peer(struct rdmux_stream *stream, struct rdmux_stream_owner *owner)
{
	if (stream->segment && stream->theirs->has_owner)
		*owner = stream->theirs->owner;
	else if (stream->segment || !peek_owner(stream, owner))
		return false;
	return owner->address.slot < RDMUX_SLOTS;
}
