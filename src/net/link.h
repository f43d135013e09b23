/*
 * link.h: the one connection to a peer process, which all channels to it share. Links open on
 * first use and last until either process goes.
 *
 * The acceptor of a connection welcomes it, unless it has a link to that process already or is
 * calling it from the lower address. Then the connection is kept spare until the dialer, who gets
 * our call instead, hangs up. So both ends calling at once gives one link.
 *
 * Threading: hold the engine lock. A link is freed only after each of its channels has let go of
 *            it under its own lock, so a channel's lock is enough to use channel->link.
 */
#ifndef RDMUX_NET_LINK_H
#define RDMUX_NET_LINK_H

#include "core/direct.h"
#include "core/traffic.h"
#include "net/conn.h"
#include "runtime/status.h"
#include "runtime/watch.h"

enum rdmux_link_state {
	RDMUX_LINK_GREETING,
	RDMUX_LINK_CALLING, /* greeted, and waiting to be welcomed */
	RDMUX_LINK_SPARE,
	RDMUX_LINK_UP,
};

/* The large arrays are at the two ends, so that a message touches few pages. */
struct rdmux_link {
	struct rdmux_outbound out;

	struct rdmux_conn *conn;
	struct rdmux_counters *counters; /* of its messages, in the status page */
	enum rdmux_link_state state;
	bool dialed;
	bool chosen; /* channels to the address use this link */
	atomic_bool parked;
	unsigned bit; /* of our bell */
	struct rdmux_address address;
	struct rdmux_list node, active, channels;
	struct rdmux_link *next_chosen;
	struct rdmux_watch watch;
	struct rdmux_task task; /* a posting thread asks for a poll and a review */
	unsigned idle_polls;
	uint32_t sent_seen;

	struct rdmux_timer review;
	uint64_t stalled_since;
	uint32_t acked_at_review;
	struct rdmux_status_link *shown;

	struct rdmux_direct direct;
	struct rdmux_inbound in;
};

static inline struct rdmux_count *rdmux_link_counter(const struct rdmux_link *link, uint8_t service)
{
	return &link->counters->of[rdmux_service_front_end(service)]
				  [link->conn->stream ? RDMUX_PATH_TCP : RDMUX_PATH_SHM];
}

/* The link may not be up yet. */
int rdmux_link_find_or_dial(const struct rdmux_address *address, struct rdmux_link **link_out);

/* Takes one connection from a listening socket. -EAGAIN if none waits. */
int rdmux_link_accept(int listener, bool stream);

/* Makes room for a TCP connection that has yet to prove itself; false if there is none for now. */
bool rdmux_links_admit_stranger(void);

/* These two may free the link. */
void rdmux_link_greet(struct rdmux_link *link);
void rdmux_link_break(struct rdmux_link *link, int err);

void rdmux_link_welcomed(struct rdmux_link *link);

/* Has any peer a direct operation under way whose mark, under @mask, is @value? */
bool rdmux_links_in_use(uint64_t mask, uint64_t value);
/* Hold no lock. Waits until none has. */
void rdmux_links_await_unused(uint64_t mask, uint64_t value);

void rdmux_link_add_counts(const struct rdmux_link *link, struct rdmux_counters *counters);
void rdmux_links_add_counts(struct rdmux_counters *counters);

/* Hands all output to the kernel; false if some is left. */
bool rdmux_links_flush(void);

/* In the child of a fork. */
void rdmux_links_forget(void);

/* review.c: looks now and then at a link that has something outstanding. */
void rdmux_review_init(struct rdmux_link *link);
void rdmux_review_schedule(struct rdmux_link *link);
/* A silent link is kept for as long as a request on it would wait. Tell under the sending lock. */
RDMUX_COLD void rdmux_review_tell_patience(struct rdmux_link *link, uint64_t patience);
void rdmux_review_hear_patience(struct rdmux_link *link, uint16_t minutes);
/* Breaks a link to another host if that has been silent for too long. */
void rdmux_review_silence(struct rdmux_link *link);

#endif
