/*
 * shm.h: connections within a host. Packets go through two rings in shared memory; an abstract
 * Unix socket carries the handshake, wakes a sleeper and, by hanging up, reports a death.
 *
 * Trust: both ends check that the other belongs to the same user.
 */
#ifndef RDMUX_NET_SHM_SHM_H
#define RDMUX_NET_SHM_SHM_H

#include "net/conn.h"
#include "net/shm/wire.h"

/* Of the memfd that holds a connection's rings and annexes. */
#define RDMUX_SHM_SEGMENT_NAME "rdmux-link"
#define RDMUX_SHM_ATTACHMENTS 2
#define RDMUX_SHM_ANNEX_BYTES 2176

/* What a process gives to each peer. It outlives the connections. */
struct rdmux_shm_self {
	const struct rdmux_identity *identity;
	int doorbells;
	int attachments[RDMUX_SHM_ATTACHMENTS];
};

/* Where another process finds the annexes: offsets in a file that the connection keeps open. */
struct rdmux_shm_annexes {
	int file; /* -1 if descriptors are too scarce for that */
	uint32_t ours, theirs;
};

/* What an open connection has besides packets. */
struct rdmux_shm_extras {
	pid_t pid; /* 0 if the peer is in a PID namespace out of our sight */
	int attachments[RDMUX_SHM_ATTACHMENTS]; /* the caller's to close */
	uint8_t *our_annex, *their_annex;       /* zeroed memory that both ends map */
	struct rdmux_shm_annexes annexes;
	uint8_t *our_pool, *their_pool; /* of wires; they last as long as the connection */
};

/* A socket that listens for @slot of this user and fabric, or -errno, such as -EADDRINUSE. */
int rdmux_shm_listen(uint16_t slot);

/*
 * Both give a connection that awaits its handshake, whose peer will ring @bit of our doorbell.
 * Accepting returns -EAGAIN if none waits.
 */
int rdmux_shm_dial(const struct rdmux_shm_self *self, uint16_t slot, unsigned bit,
		   struct rdmux_conn **conn_out);
int rdmux_shm_accept(const struct rdmux_shm_self *self, int listener, unsigned bit,
		     struct rdmux_conn **conn_out);

/* The peer's annex, which a dialer has from the start. */
uint8_t *rdmux_shm_their_annex(struct rdmux_conn *conn);

/* Once, after the handshake. */
void rdmux_shm_take_extras(struct rdmux_conn *conn, struct rdmux_shm_extras *extras);

/* These two are safe from any thread. Ring after a fence; the number comes from the peer. */
RDMUX_APART void rdmux_shm_ring(struct rdmux_conn *conn, uint32_t doorbell);
/* Wakes the peer's progress thread. */
RDMUX_COLD void rdmux_shm_wake(struct rdmux_conn *conn);

/* Asks that thread to spin for our writes; and whether it does at this moment. */
void rdmux_shm_ask_for_help(struct rdmux_conn *conn);
bool rdmux_shm_is_helping(struct rdmux_conn *conn, uint64_t now);
/* Has the peer look at the link, if any of its threads is polling. Call it after a fence. */
void rdmux_shm_notify_poller(struct rdmux_conn *conn);

#endif
