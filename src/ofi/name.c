#include "ofi/name.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/address.h"
#include "ofi/provider.h"
#include "runtime/engine.h"
#include "util/hash_table.h"
#include "util/socket_address.h"

bool ofi_name_read(struct ofi_name *name, const void *address, size_t room)
{
	return rdmux_socket_address_read(address, room, &name->host, &name->port) != AF_UNSPEC;
}

int ofi_name_write(const struct ofi_name *name, uint32_t format, void *address, size_t *length)
{
	bool ipv4 = format != FI_SOCKADDR_IN6 && IN6_IS_ADDR_V4MAPPED(&name->host);
	size_t room = address ? *length : 0;
	union rdmux_socket_address out;

	*length = rdmux_socket_address_write(&out, ipv4 ? AF_INET : AF_INET6, &name->host,
					     name->port);
	if (room)
		memcpy(address, &out, RDMUX_MIN(room, *length));
	return room < *length ? -FI_ETOOSMALL : 0;
}

int ofi_name_export(const struct ofi_name *name, uint32_t format, void **address, size_t *length)
{
	free(*address);
	*length = sizeof(union rdmux_socket_address);
	*address = calloc(1, *length);
	return *address ? ofi_name_write(name, format, *address, length) : -FI_ENOMEM;
}

int ofi_name_resolve(struct ofi_name *name, const char *node, const char *service, uint32_t format,
		     uint64_t flags)
{
	struct addrinfo *found, wanted = {
		.ai_family = format == FI_SOCKADDR_IN ? AF_INET : AF_UNSPEC,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0,
	};

	if (getaddrinfo(node, service ? service : "0", &wanted, &found))
		return -FI_ENODATA;

	const struct addrinfo *best = found;
	int family = format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;

	for (const struct addrinfo *each = found->ai_next; each; each = each->ai_next)
		if (each->ai_family == family && best->ai_family != family)
			best = each;

	bool valid = ofi_name_read(name, best->ai_addr, best->ai_addrlen);

	freeaddrinfo(found);
	return !valid || (!node && rdmux_host_self(&name->host)) ? -FI_ENODATA : 0;
}

bool ofi_name_has_host(const struct ofi_name *name)
{
	return IN6_IS_ADDR_V4MAPPED(&name->host) ? name->host.s6_addr32[3] != INADDR_ANY
						 : !IN6_IS_ADDR_UNSPECIFIED(&name->host);
}

uint64_t ofi_name_key(const struct ofi_name *name)
{
	struct rdmux_address address = { .host = name->host };
	uint64_t halves[2];

	rdmux_address_normalise(&address);
	if (IN6_IS_ADDR_V4MAPPED(&address.host)) {
		uint64_t host = address.host.s6_addr32[3];

		return UINT64_C(1) << 62 | host << 16 | name->port;
	}
	memcpy(halves, &address.host, sizeof(halves));
	return UINT64_C(1) << 63 | (rdmux_mix(rdmux_mix(halves[0]) + halves[1]) ^ name->port);
}

const char *ofi_name_text(const struct ofi_name *name, char text[OFI_NAME_TEXT])
{
	char host[INET6_ADDRSTRLEN];

	snprintf(text, OFI_NAME_TEXT,
		 IN6_IS_ADDR_V4MAPPED(&name->host) ? "fi_sockaddr_in://%s:%u"
						   : "fi_sockaddr_in6://[%s]:%u",
		 rdmux_host_text(&name->host, host), name->port);
	return text;
}
