/*
 * name.h: an endpoint's name is a host and a port in the engine's name space for libfabric.
 * Programs see it as a sockaddr_in or sockaddr_in6. The calls on names are safe from any thread.
 */
#ifndef RDMUX_OFI_BASE_NAME_H
#define RDMUX_OFI_BASE_NAME_H

#include "cm/connection.h"
#include "ofi/base/provider.h"

struct ofi_name {
	struct in6_addr host; /* IPv4 addresses are mapped */
	uint16_t port;
};

/* False unless there is an IP socket address at @address, which may be NULL, that fits @room. */
bool ofi_name_read(struct ofi_name *name, const void *address, size_t room);

/* As fi_getname: copies what fits, sets *length to the whole, and may return -FI_ETOOSMALL. */
int ofi_name_write(const struct ofi_name *name, uint32_t format, void *address, size_t *length);

/* Sets an address of an fi_info, which will free it. */
int ofi_name_export(const struct ofi_name *name, uint32_t format, void **address, size_t *length);

/* Either text may be NULL, for this host or port 0. @flags may have FI_NUMERICHOST. */
int ofi_name_resolve(struct ofi_name *name, const char *node, const char *service, uint32_t format,
		     uint64_t flags);

/*
 * A number, never 0, that stands for the name whichever address of this host it uses. It is exact
 * for IPv4, and a 63-bit hash for IPv6. The engine must have started.
 */
uint64_t ofi_name_key(const struct ofi_name *name);

#define OFI_NAME_TEXT 80
const char *ofi_name_text(const struct ofi_name *name, char text[OFI_NAME_TEXT]);

/* An endpoint's hold on its name, and what listens there. Start the engine, and hold its lock. */
struct ofi_port {
	struct ofi_name name;
	struct rdmux_name *held; /* NULL if the name is only shown */
	struct rdmux_listener listener;
};

/*
 * Takes the name in a socket address, in place of any that it had, and listens there if it did.
 * With no address, or port 0, it takes a free port.
 */
int ofi_port_bind(struct ofi_port *port, const void *address, size_t length);

/* Set port->listener.request first. */
int ofi_port_listen(struct ofi_port *port);

/* Harmless if repeated. */
void ofi_port_close(struct ofi_port *port);

#endif
