/*
 * port.h: an endpoint's hold on its name, and what listens there.
 * Threading: start the engine first, and hold the engine lock.
 */
#ifndef RDMUX_OFI_ENDPOINT_PORT_H
#define RDMUX_OFI_ENDPOINT_PORT_H

#include "cm/connection.h"
#include "net/name.h"
#include "ofi/name.h"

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
