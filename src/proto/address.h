/*
 * address.h: where a process is: a host, and a slot on it.
 *
 * A host is an IPv6 address or an IPv4-mapped one, which is also its GID. A process that does not
 * listen for other hosts is at ::ffff:127.0.0.1.
 */
#ifndef RDMUX_PROTO_ADDRESS_H
#define RDMUX_PROTO_ADDRESS_H

#include <netinet/in.h>
#include <stdint.h>
#include <string.h>

#define RDMUX_SLOT_BITS 10
#define RDMUX_SLOTS (1u << RDMUX_SLOT_BITS)

struct rdmux_address {
	struct in6_addr host;
	uint16_t slot;
};

/* Tells a process from those that held its slot before. */
struct rdmux_identity {
	struct rdmux_address address;
	uint64_t generation;
};

static inline int rdmux_address_compare(const struct rdmux_address *a,
					const struct rdmux_address *b)
{
	int order = memcmp(&a->host, &b->host, sizeof(a->host));

	return order ? order : a->slot - b->slot;
}

#endif
