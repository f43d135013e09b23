/* scif.c: a session between two SCIF endpoints. Side 0 listens. */
#include <scif.h>
#include <stdlib.h>
#include <string.h>

#include "stress/session.h"

#define FIRST_PORT 2000
#define GROUND_OFFSET 0
#define ARENA_OFFSET (1 << 30)

struct connection {
	scif_epd_t listener, endpoint;
	/* Messages are cut from the stream by the lengths that both sides know. */
	uint64_t received;
	uint32_t bytes_in;
	unsigned posted, done; /* of the batch */
	uint32_t bytes_out;
};

static void open_endpoint(struct session *session, struct card *card)
{
	struct connection *c = session->connection = calloc(1, sizeof(*c));

	REQUIRE(c);
	c->listener = c->endpoint = -1;
	card->address = GROUND_OFFSET + (session->region - session->ground);
	if (session->side) {
		REQUIRE((c->endpoint = scif_open()) >= 0);
		return;
	}
	REQUIRE((c->listener = scif_open()) >= 0);
	REQUIRE(scif_bind(c->listener, FIRST_PORT + session->pair_number) > 0);
	REQUIRE(!scif_listen(c->listener, 1));
}

static bool accept_peer(struct session *session, struct connection *c)
{
	struct scif_pollepd caller = { .epd = c->listener, .events = POLLIN };
	struct scif_portID peer;

	while (scif_accept(c->listener, &peer, &c->endpoint, 0)) {
		if (errno != EAGAIN || session_has_stopped(session))
			return false;
		REQUIRE(scif_poll(&caller, 1, 10) >= 0);
	}
	return true;
}

static bool open_window(scif_epd_t endpoint, uint8_t *start, size_t length, off_t offset)
{
	return scif_register(endpoint, start, length, offset, SCIF_PROT_READ | SCIF_PROT_WRITE,
			     SCIF_MAP_FIXED) == offset;
}

static void connect_endpoint(struct session *session)
{
	struct connection *c = session->connection;
	struct scif_portID port = { session->board->hosts ? member_in_seat(session->pair_number, 0)
							  : 0,
				    FIRST_PORT + session->pair_number };

	if (!(session->side ? scif_connect(c->endpoint, &port) > 0 : accept_peer(session, c)) ||
	    !open_window(c->endpoint, session->ground, GROUND_BYTES, GROUND_OFFSET) ||
	    !open_window(c->endpoint, session->local, ARENA_BYTES, ARENA_OFFSET))
		session_break(session, strerror(errno));
}

/* Calls block or finish at once, so they are made when the session polls. */
static void post(struct session *session, struct operation *operation)
{
	struct connection *c = session->connection;

	if (operation == session->batch)
		c->posted = c->done = 0;
	c->posted += operation->kind != RECEIVE;
}

static int copy(const struct session *session, const struct operation *operation)
{
	scif_epd_t endpoint = session->connection->endpoint;
	off_t here = ARENA_OFFSET + (operation->local - session->local);
	off_t there = session->peer.address + operation->offset;
	bool write = operation->kind == WRITE;

	if (operation->flavour == 0)
		return (write ? scif_vwriteto : scif_vreadfrom)(
			endpoint, operation->local, operation->length, there, SCIF_RMA_SYNC);
	return (write ? scif_writeto : scif_readfrom)(endpoint, here, operation->length, there,
						      SCIF_RMA_SYNC);
}

/* Moves more of a message. True if that has completed it. */
static bool stream(struct session *session, struct operation *operation, uint32_t *moved)
{
	int got = (operation->kind == SEND ? scif_send : scif_recv)(session->connection->endpoint,
								    operation->local + *moved,
								    operation->length - *moved, 0);

	if (got >= 0 && (*moved += got) < operation->length)
		return false;
	*moved = 0;
	session_complete(session, operation, got < 0 ? strerror(errno) : NULL);
	return true;
}

static bool advance(struct session *session, struct connection *c)
{
	uint64_t before = c->done + c->received;

	for (; c->done < c->posted; c->done++) {
		struct operation *operation = &session->batch[c->done];

		if (session->broken)
			session_complete(session, operation, "not tried");
		else if (operation->kind != SEND)
			session_complete(session, operation,
					 copy(session, operation) ? strerror(errno) : NULL);
		else if (!stream(session, operation, &c->bytes_out))
			break;
	}
	while (c->received < session->receives_posted && !session->broken &&
	       stream(session, &session->receives[c->received % RECEIVES], &c->bytes_in))
		c->received++;
	return c->done + c->received != before;
}

static void poll_endpoint(struct session *session, bool block)
{
	struct connection *c = session->connection;
	struct scif_pollepd ready = { .epd = c->endpoint, .events = POLLIN | POLLOUT };

	if (!advance(session, c) && block)
		REQUIRE(scif_poll(&ready, 1, PATIENCE_SECONDS * 1000L) == 1);
}

static void close_endpoint(struct session *session)
{
	struct connection *c = session->connection;

	REQUIRE(c->listener < 0 || !scif_close(c->listener));
	REQUIRE(c->endpoint < 0 || !scif_close(c->endpoint));
	free(c);
}

const struct driver scif_driver = { "SCIF", false,         open_endpoint, connect_endpoint,
				    post,   poll_endpoint, close_endpoint };
