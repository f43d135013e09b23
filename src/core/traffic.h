/*
 * traffic.h: the requests and replies under way on one link, and the calls among the files that
 * handle them: requester.c and pieces.c send requests, answers.c takes what comes back, responder.c
 * carries out the peer's, replies.c answers those, and traffic.c drives them all.
 *
 * Threading: posting threads touch only the part that the sending lock guards. All else is under
 *            the engine lock.
 */
#ifndef RDMUX_CORE_TRAFFIC_H
#define RDMUX_CORE_TRAFFIC_H

#include "core/channel.h"
#include "core/endpoint.h"
#include "mem/judge.h"
#include "proto/frame.h"

struct rdmux_link;

/* A request frame in flight. It belongs to its channel's oldest request by the time it is answered.
 */
struct rdmux_sent {
	struct rdmux_channel *channel; /* NULL once that has lost interest */
	uint64_t offset;
	uint32_t count;
	uint16_t behind;
	bool last;
	bool fetches;
};

struct rdmux_outbound {
	struct rdmux_sent frames[RDMUX_WINDOW];

	struct rdmux_lock lock; /* the sending lock */
	uint8_t lanes_busy, lanes_cancelled;
	bool starved;          /* the transport had no room */
	bool reviewing;        /* the link's review is scheduled */
	atomic_bool one_sided; /* the latest request: nobody may be polling for it */
	atomic_bool backlog;   /* there are channels waiting, or lanes to cancel */
	_Atomic uint16_t ack_sent;
	_Atomic uint32_t sent;
	_Atomic uint32_t awaited; /* what `sent` was after the last frame that somebody waits for */
	_Atomic uintptr_t next_answer; /* if the last frame was one: the line after it */
	uint32_t bytes_asked;          /* by reads */
	struct rdmux_list waiting;
	uint64_t patience; /* the most that we have told the peer of */

	/* Written under the engine lock. */
	_Atomic uint32_t acked, bytes_answered;
	_Atomic uint16_t ack; /* for the peer */
};

/* A message that an endpoint has accepted, or is being asked to. */
struct rdmux_arrival {
	bool accepted;
	uint16_t endpoint;
	uint32_t revocations;
	uint32_t domain;
	uint64_t opening;
	struct rdmux_message message;
	struct rdmux_landing landing;
};

struct rdmux_reply {
	uint16_t number;
	uint32_t domain;            /* of the gate that admitted a read */
	uint64_t opening;           /* of its endpoint */
	struct rdmux_frame request; /* its type is RDMUX_FRAME_REFUSAL if it was refused */
	uint8_t *large;             /* an atomic's old values, if too many for here */
	union {
		struct rdmux_verdict verdict;
		uint8_t old[sizeof(struct rdmux_verdict)];
	};
};

enum rdmux_fate {
	RDMUX_FATE_LANDING,
	RDMUX_FATE_SKIPPED,
	RDMUX_FATE_REFUSED
};

struct rdmux_inbound {
	/* The frame that is coming in. */
	struct rdmux_frame frame;
	bool under_way; /* the transport has yet to deliver the rest */
	enum rdmux_fate fate;
	uint32_t length, done;  /* of its payload */
	const uint8_t *payload; /* if all of it is at hand */
	struct rdmux_arrival *arrival;
	struct rdmux_verdict verdict;
	/* Where the payload goes: into these buffers from this offset, and the rest nowhere. */
	const struct iovec *iov;
	unsigned iov_count;
	uint64_t offset;
	struct iovec span;
	bool forced; /* the span is protected, so the payload goes to rdmux_responder_force */
	struct rdmux_reached reached; /* in this batch */

	uint16_t received;
	uint16_t noted;
	uint16_t put_off; /* how many of our frames in flight are acknowledged, but not yet taken */
	bool one_sided;   /* the latest request: the program may not be polling for it */
	unsigned first_reply, reply_count;
	/* late.c's. */
	uint16_t delay_queried, delay_settled;
	uint16_t delay_asked_of_us;
	bool withdrawing, owes_answer;
	uint8_t withdrawn[RDMUX_WINDOW / 8];
	uint64_t patience; /* the most that the peer has told us of */
	bool refused[RDMUX_WINDOW];
	struct rdmux_arrival whole, lanes[RDMUX_LANES];
	struct rdmux_reply replies[RDMUX_WINDOW];
};

static inline uint32_t rdmux_frames_in_flight(const struct rdmux_outbound *out)
{
	/* Acquire: the records of the frames that it counts have been written. */
	return atomic_load_explicit(&out->sent, memory_order_acquire) -
	       atomic_load_explicit(&out->acked, memory_order_acquire);
}

/* Is somebody waiting for the answer to a frame in flight? */
static inline bool rdmux_frames_awaited(const struct rdmux_outbound *out)
{
	/* Once it has been answered, the mark is not among the frames in flight. */
	return atomic_load_explicit(&out->awaited, memory_order_relaxed) - 1 -
		       atomic_load_explicit(&out->acked, memory_order_relaxed) <
	       RDMUX_WINDOW;
}

/* traffic.c */
void rdmux_traffic_start(struct rdmux_link *link);
/* Handles a batch: 1 if there was anything to do, 0 if not, or the error that ends the link. */
int rdmux_traffic_move(struct rdmux_link *link, bool thorough);
/* False if there is more to do. */
bool rdmux_traffic_park(struct rdmux_link *link);
/* Hands acknowledgements and frames that were held back to the kernel; false if some are left. */
bool rdmux_traffic_flush(struct rdmux_link *link);
/* These send under the sending lock, and are false if there is no room. */
bool rdmux_traffic_signal(struct rdmux_link *link, uint8_t type, uint8_t lane);
bool rdmux_traffic_tell(struct rdmux_link *link, struct rdmux_frame frame, struct iovec payload);

/* requester.c. Hold the channel's lock; for the last two, the engine lock too. */
void rdmux_requester_pump(struct rdmux_channel *channel);
bool rdmux_requester_verify(struct rdmux_channel *channel, struct rdmux_request *request);
void rdmux_requester_rewind(struct rdmux_channel *channel);
/* Hold the engine lock only. Gives the channels that wait a turn each. */
bool rdmux_requester_serve(struct rdmux_link *link);

/* pieces.c. Hold the channel's lock. False if the first unsent request has to wait for room. */
bool rdmux_pieces_send_next(struct rdmux_channel *channel, bool its_turn);
/* Sends a request that is not yet queued, if it is a short send and nothing is in its way. */
bool rdmux_pieces_send_at_once(struct rdmux_channel *channel, struct rdmux_request *request);

/* answers.c */
int rdmux_answers_acknowledge(struct rdmux_link *link, uint16_t ack);
/* The same, but one that nobody waits for is left for an empty poll. False for a protocol error. */
bool rdmux_answers_hear(struct rdmux_link *link, uint16_t ack);
int rdmux_answers_take_put_off(struct rdmux_link *link);
int rdmux_answers_begin(struct rdmux_link *link);
void rdmux_answers_aim(struct rdmux_link *link);
void rdmux_answers_end(struct rdmux_link *link);

/* responder.c */
int rdmux_responder_begin(struct rdmux_link *link);
void rdmux_responder_resume(struct rdmux_link *link);
void rdmux_responder_force(struct rdmux_inbound *in, uint32_t offset, const uint8_t *bytes,
			   size_t length);
void rdmux_responder_end(struct rdmux_link *link);
void rdmux_responder_abandon(struct rdmux_arrival *arrival);
struct rdmux_claim rdmux_claim_of(const struct rdmux_frame *frame);
void rdmux_message_of(const struct rdmux_link *link, const struct rdmux_frame *frame,
		      struct rdmux_message *message);

/* short_send.c. Carries out a frame that is wholly at hand; false leaves it to the responder. */
bool rdmux_short_send_take(struct rdmux_link *link, const uint8_t *bytes, uint32_t length);

/* late.c. 0 once the link's frames may be taken again, -EAGAIN, or the error that ends it. */
RDMUX_COLD int rdmux_late_settle(struct rdmux_link *link);
/* A QUERY or WITHDRAWN frame, in its turn. */
int rdmux_late_take(struct rdmux_link *link);
/* Sends the WITHDRAWN frame that is owed, if there is room. */
RDMUX_COLD void rdmux_late_answer(struct rdmux_link *link);

/* Is the request that is coming in one that its sender has given up? */
static inline bool rdmux_late_is_withdrawn(const struct rdmux_inbound *in)
{
	unsigned number = in->received % RDMUX_WINDOW;

	return in->withdrawing && in->withdrawn[number / 8] >> number % 8 & 1;
}

/* replies.c */
struct rdmux_reply *rdmux_replies_add(struct rdmux_link *link);
void rdmux_replies_update_ack(struct rdmux_link *link);
bool rdmux_replies_send(struct rdmux_link *link);
void rdmux_replies_discard(struct rdmux_link *link);

#endif
