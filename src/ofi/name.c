#include "ofi/name.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/engine.h"
#include "ofi/provider.h"
#include "ofi/table.h"

#define IPV4_OFFSET 12

union socket_address {
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static uint32_t ipv4_of(const struct ofi_name *name)
{
	uint32_t host;

	memcpy(&host, &name->host.s6_addr[IPV4_OFFSET], sizeof(host));
	return host;
}

size_t ofi_name_read(struct ofi_name *name, const void *address, size_t room)
{
	union socket_address given = { .v6 = { 0 } };

	if (!address || room < sizeof(given.v4))
		return 0;
	memcpy(&given.v4, address, sizeof(given.v4));
	if (given.v4.sin_family == AF_INET) {
		*name = (struct ofi_name){ .host.s6_addr = { [10] = 0xff, [11] = 0xff },
					   .port = ntohs(given.v4.sin_port) };
		memcpy(&name->host.s6_addr[IPV4_OFFSET], &given.v4.sin_addr, sizeof(in_addr_t));
		return sizeof(given.v4);
	}
	if (given.v4.sin_family != AF_INET6 || room < sizeof(given.v6))
		return 0;
	memcpy(&given.v6, address, sizeof(given.v6));
	*name = (struct ofi_name){ given.v6.sin6_addr, ntohs(given.v6.sin6_port) };
	return sizeof(given.v6);
}

int ofi_name_write(const struct ofi_name *name, uint32_t format, void *address, size_t *length)
{
	union socket_address out;
	size_t room = address ? *length : 0;

	memset(&out, 0, sizeof(out));
	if (format != FI_SOCKADDR_IN6 && IN6_IS_ADDR_V4MAPPED(&name->host)) {
		out.v4.sin_family = AF_INET;
		out.v4.sin_port = htons(name->port);
		out.v4.sin_addr.s_addr = ipv4_of(name);
		*length = sizeof(out.v4);
	} else {
		out.v6.sin6_family = AF_INET6;
		out.v6.sin6_port = htons(name->port);
		out.v6.sin6_addr = name->host;
		*length = sizeof(out.v6);
	}
	if (room)
		memcpy(address, &out, RDMUX_MIN(room, *length));
	return room < *length ? -FI_ETOOSMALL : 0;
}

int ofi_name_export(const struct ofi_name *name, uint32_t format, void **address, size_t *length)
{
	free(*address);
	*length = sizeof(union socket_address);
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

	size_t length = ofi_name_read(name, best->ai_addr, best->ai_addrlen);

	freeaddrinfo(found);
	return !length || (!node && rdmux_host_self(&name->host)) ? -FI_ENODATA : 0;
}

bool ofi_name_has_host(const struct ofi_name *name)
{
	return IN6_IS_ADDR_V4MAPPED(&name->host) ? ipv4_of(name) != INADDR_ANY
						 : !IN6_IS_ADDR_UNSPECIFIED(&name->host);
}

uint64_t ofi_name_key(const struct ofi_name *name)
{
	struct rdmux_address address = { .host = name->host };
	uint64_t halves[2];

	rdmux_engine_normalise(&address);
	if (IN6_IS_ADDR_V4MAPPED(&address.host)) {
		uint64_t host = ipv4_of(&(struct ofi_name){ .host = address.host });

		return UINT64_C(1) << 62 | host << 16 | name->port;
	}
	memcpy(halves, &address.host, sizeof(halves));
	return UINT64_C(1) << 63 | (ofi_mix(ofi_mix(halves[0]) + halves[1]) ^ name->port);
}

const char *ofi_name_text(const struct ofi_name *name, char text[OFI_NAME_TEXT])
{
	char host[INET6_ADDRSTRLEN];

	if (IN6_IS_ADDR_V4MAPPED(&name->host))
		snprintf(text, OFI_NAME_TEXT, "fi_sockaddr_in://%s:%u",
			 inet_ntop(AF_INET, &name->host.s6_addr[IPV4_OFFSET], host, sizeof(host)),
			 name->port);
	else
		snprintf(text, OFI_NAME_TEXT, "fi_sockaddr_in6://[%s]:%u",
			 inet_ntop(AF_INET6, &name->host, host, sizeof(host)), name->port);
	return text;
}
