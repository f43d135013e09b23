/*
 * address.h: where a process is: a host, and a slot on it. Safe from any thread.
 *
 * A host is an IPv6 address or an IPv4-mapped one, which is also its GID. A process that does not
 * listen for other hosts is at ::ffff:127.0.0.1.
 */
#ifndef RDMUX_NET_ADDRESS_H
#define RDMUX_NET_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "util/compiler.h"

#define RDMUX_SLOT_BITS 10
#define RDMUX_SLOTS (1u << RDMUX_SLOT_BITS)
#define RDMUX_ADDRESS_TEXT 64

struct rdmux_address {
	struct in6_addr host;
	uint16_t slot;
};

/* Tells a process from those that held its slot before. */
struct rdmux_identity {
	struct rdmux_address address;
	uint64_t incarnation;
};

static inline int rdmux_address_compare(const struct rdmux_address *a,
					const struct rdmux_address *b)
{
	int order = memcmp(&a->host, &b->host, sizeof(a->host));

	return order ? order : a->slot - b->slot;
}

/* Writes, for example, "slot 7 on 10.0.0.2", and returns @text. */
RDMUX_API const char *rdmux_address_text(const struct rdmux_address *address,
					 char text[RDMUX_ADDRESS_TEXT]);
RDMUX_API const char *rdmux_host_text(const struct in6_addr *host, char text[INET6_ADDRSTRLEN]);

/* False unless @address, which may be NULL, is an IPv4 or IPv6 one. */
RDMUX_API bool rdmux_host_from_socket(const struct sockaddr *address, struct in6_addr *host);

/* This host, as --listen names it. Returns -errno, and says why, if there is no such address. */
RDMUX_API int rdmux_host_self(struct in6_addr *host);

/* Why TCP cannot work at that address, or NULL. It prints nothing. */
RDMUX_API const char *rdmux_host_obstacle(void);

/* True for loopback, the unspecified address, and every address of this network namespace. */
RDMUX_API bool rdmux_host_is_local(const struct in6_addr *host);

/* This host's LID, from 1 to 0xBFFF, and the host of our subnet that would have @lid, if any. */
RDMUX_API uint16_t rdmux_host_lid(void);
RDMUX_API bool rdmux_host_from_lid(uint16_t lid, struct in6_addr *host);

#endif
