/*
 * rendezvous.h: long messages. The sender announces one (RTS), and no byte moves until a receive
 * matches it.
 *
 * Where each side can reach the other's memory, both copy at once, through regions that last for
 * this message only: the receiver reads the first half and asks the sender to write the second.
 * Otherwise the receiver asks the sender to stream it all. Each side finishes when its own request
 * has completed and it has heard that the other's has.
 *
 * Threading: hold the engine lock and the endpoint's, unless a call says otherwise.
 */
#ifndef RDMUX_OFI_DATA_RENDEZVOUS_H
#define RDMUX_OFI_DATA_RENDEZVOUS_H

#include "ofi/data/transmit.h"

struct ofi_rendezvous {
	/* Its key is the id, which no other in this process has, and ends in the peer's number. */
	struct rdmux_hash_entry entry;
	uint64_t remote_id;
	struct rdmux_list node;
	struct ofi_peer *peer;
	bool copying;  /* @request is under way */
	bool awaiting; /* word from the other side */
	bool published;

	struct ofi_operation *send; /* NULL on the receiving side */
	struct ofi_receive *receive;
	struct ofi_envelope envelope;

	struct rdmux_request request;
	struct iovec iov[OFI_IOV_MAX];
	struct rdmux_region region;
	struct ofi_failure failure; /* the first, unless its error is 0 */
	struct rdmux_timer timer;   /* the buffers go back only once the peer has stopped copying */
};

/* Takes over @send. Without the engine lock, the message can only be streamed. */
RDMUX_APART void ofi_rendezvous_announce(struct ofi_peer *peer, struct ofi_operation *send,
					 bool engine_locked);

/* The RTS of the rendezvous with @id did not reach the peer. */
RDMUX_COLD void ofi_rendezvous_refused(struct ofi_peer *peer, uint64_t id,
				       const struct ofi_failure *failure);

/* No word will come from @peer any more. */
void ofi_rendezvous_fail_all(struct ofi_peer *peer, const struct ofi_failure *failure);

/* The next three take the endpoint's lock themselves. With no @receive, the RTS is discarded. */
RDMUX_APART void ofi_rendezvous_fetch(const struct ofi_envelope *envelope, const uint8_t *payload,
				      struct ofi_receive *receive);

/* Asks @peer to announce all but small messages, or to stop doing so. */
void ofi_rendezvous_throttle(struct ofi_peer *peer, bool on);

/* For a closing endpoint: ends each rendezvous of @peer in silence, and moves it to @list. */
void ofi_rendezvous_withdraw_all(struct ofi_peer *peer, struct rdmux_list *list);

/* With no lock held: waits until no peer is copying to or from those in @list. */
void ofi_rendezvous_release_all(struct rdmux_list *list);

extern const struct rdmux_endpoint_ops ofi_rendezvous_target_ops;
extern const struct rdmux_channel_ops ofi_step_channel_ops, ofi_bulk_channel_ops;

#endif
