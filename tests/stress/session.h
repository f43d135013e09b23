/*
 * session.h: one side of a connection, from the making of its objects to their end.
 *
 * Each side has a region that only the other changes, so each keeps an exact model of the other's.
 * A message's length and bytes follow from the session's seed and the message's number.
 *
 * Threading: a session belongs to the thread in its seat.
 */
#ifndef TESTS_STRESS_SESSION_H
#define TESTS_STRESS_SESSION_H

#include "stress/board.h"

#define BATCH 256
#define RECEIVES 64
#define LONGEST (160 << 10)
#define DATAGRAM_BYTES 4096
#define REGION_BYTES (192 << 10)
/* Whole pages of any size, with the region somewhere inside. */
#define GROUND_BYTES (256 << 10)
/* For the local bytes of a batch. The buffers of receives follow it. */
#define ARENA_BYTES (512 << 10)
#define LOCAL_BYTES (ARENA_BYTES + RECEIVES * LONGEST)
#define BLOCK 64

enum kind {
	SEND,
	RECEIVE,
	WRITE,
	READ,
	ADD,
	SWAP
};

enum outcome {
	PENDING,
	SUCCEEDED,
	FAILED
};

struct operation {
	enum kind kind;
	enum outcome outcome;
	bool fence;      /* it changes what an earlier one reads */
	uint8_t flavour; /* random, for choosing among equivalent calls */
	uint32_t length, offset;
	uint8_t *local;
	const uint8_t *expected; /* of local, afterwards; NULL if it is only read */
	uint64_t operand, compare;
	uint64_t number; /* of a message */
};

struct session {
	const struct driver *driver;
	struct connection *connection;
	struct board *board;
	struct pair *pair;
	unsigned pair_number, side;
	uint64_t number, seed, random;

	/* The driver may change these as it opens. */
	enum transport transport;
	bool lossy; /* it has only sends, which need not arrive */
	uint32_t longest_message;

	uint8_t *ground, *region, *local;
	uint8_t model[REGION_BYTES], expected[ARENA_BYTES];
	uint32_t read_in_batch[REGION_BYTES / BLOCK], batch_number;
	struct card peer;

	struct operation batch[BATCH], receives[RECEIVES];
	unsigned pending;
	uint64_t sent, receives_posted, received;
	unsigned long_outages; /* as it began */
	bool broken; /* something has failed, as it may once it is over, or in an outage */
};

/* An interface. A call that fails while the peer is there ends the run. */
struct driver {
	const char *name;
	bool atomics;
	void (*open)(struct session *session, struct card *card);
	void (*connect)(struct session *session);
	void (*post)(struct session *session, struct operation *operation);
	/* Reports what has completed. With @block, it sleeps until something has. */
	void (*poll)(struct session *session, bool block);
	void (*close)(struct session *session);
};

extern const struct driver verbs_driver, ofi_driver, scif_driver;

/* Holds a seat until the board closes. */
void sessions_run(struct board *board, unsigned pair, unsigned side);

static inline bool session_is_over(const struct session *session)
{
	return session->pair->session != session->number;
}

/* It is over, or one side has met a failure. */
static inline bool session_has_stopped(const struct session *session)
{
	return session_is_over(session) || session->broken ||
	       session->pair->seats[!session->side].gave_up == session->number + 1;
}

/* For drivers. @error is NULL for a success. */
void session_complete(struct session *session, struct operation *operation, const char *error);
void session_break(struct session *session, const char *error);
_Noreturn void session_fail(const struct session *session, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
#define REQUIRE(condition)                                                                         \
	((condition) ? (void)0 : session_fail(session, "%s is false (%m)", #condition))

/* model.c */
void model_prepare(void);
/* Fills our region, and the model of the other. */
void model_begin(struct session *session);
/* Draws a batch, and applies it to the model. Returns its size. */
unsigned model_draw_batch(struct session *session);
void model_draw_receive(struct session *session, struct operation *receive);
/* For a receive that has got another message than it was drawn for. */
void model_expect_message(const struct session *session, struct operation *receive,
			  uint64_t number);
void model_check(const struct session *session, const struct operation *operation);
uint64_t model_digest(const uint8_t *region);

#endif
