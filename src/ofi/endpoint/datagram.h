/* datagram.h: the connections that FI_EP_RDM and FI_EP_DGRAM make behind the program's back. */
#ifndef RDMUX_OFI_ENDPOINT_DATAGRAM_H
#define RDMUX_OFI_ENDPOINT_DATAGRAM_H

#include "ofi/endpoint/peer.h"

/* For the listener of an endpoint's port. */
struct rdmux_connection *ofi_datagram_request(struct rdmux_listener *listener,
					      const struct rdmux_address *from,
					      struct rdmux_connection_data data);

/* Hold the endpoint's lock for these two. NULL means that memory ran out. */
RDMUX_COLD struct ofi_peer *ofi_datagram_dial(struct ofi_endpoint *endpoint, fi_addr_t address,
					      uint64_t key, uint64_t destination);

/* The peer for @address, whose name has @key. A new one connects; an old one may have ended. */
static inline struct ofi_peer *ofi_datagram_peer(struct ofi_endpoint *endpoint, fi_addr_t address,
						 uint64_t key)
{
	/* The key of an IPv4 name leaves these bits clear. */
	uint64_t destination = key ^ (uint64_t)ofi_av_context(endpoint->av, address) << 48;
	struct rdmux_hash_entry *entry =
		rdmux_hash_table_find(&endpoint->destinations, destination);
	struct ofi_peer *peer =
		entry ? rdmux_container_of(entry, struct ofi_peer, destination) : NULL;

	if (rdmux_likely(peer && (peer->state != OFI_PEER_ENDED || !ofi_peer_make_way(peer))))
		return peer;
	return ofi_datagram_dial(endpoint, address, key, destination);
}

#endif
