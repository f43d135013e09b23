/* name_places.h: where the holder of a name listens, and so where a look-up calls. */
#ifndef RDMUX_NET_NAME_PLACES_H
#define RDMUX_NET_NAME_PLACES_H

#include <endian.h>
#include <stdio.h>

#include "net/tcp/socket.h"
#include "util/hash.h"
#include "util/settings.h"

#define RDMUX_NAME_TEXT 32
/* The holder takes the first of so many TCP ports that is free. */
#define RDMUX_NAME_PROBES 8
#define RDMUX_NAME_PROBE_STRIDE 521

/* The name as one number, which is never RDMUX_SUBJECT_LINK. */
static inline uint64_t rdmux_name_subject(uint32_t space, uint16_t port)
{
	return UINT64_C(1) << 48 | (uint64_t)space << 16 | port;
}

static inline const char *rdmux_name_socket(uint64_t subject, char text[RDMUX_NAME_TEXT])
{
	snprintf(text, RDMUX_NAME_TEXT, "name/%u/%u", (uint32_t)(subject >> 16), (uint16_t)subject);
	return text;
}

static inline uint16_t rdmux_name_tcp_port(uint64_t subject, unsigned probe)
{
	const char *fabric = rdmux_settings()->fabric;
	uint64_t bytes = htole64(subject);
	uint32_t hash = rdmux_hash(RDMUX_HASH_START, fabric, strlen(fabric));

	hash = rdmux_hash(hash, &bytes, sizeof(bytes));
	return RDMUX_TCP_NAME_PORT_BASE +
	       ((hash >> 16) + probe * RDMUX_NAME_PROBE_STRIDE) % RDMUX_TCP_NAME_PORTS;
}

#endif
