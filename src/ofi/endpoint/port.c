#include "ofi/endpoint/port.h"

#include "ofi/provider.h"
#include "util/log.h"

#define FIRST_FREE_PORT 49152

static int read_name(struct ofi_name *name, const void *address, size_t length)
{
	if (address && !ofi_name_read(name, address, length))
		return rdmux_refusal(FI_EINVAL,
				     "an endpoint's name must be an IPv4 or IPv6 socket address");
	if (!address || !ofi_name_has_host(name))
		return rdmux_host_self(&name->host);
	return rdmux_host_is_local(&name->host)
		       ? 0
		       : rdmux_refusal(FI_EADDRNOTAVAIL,
				       "an endpoint's name must have an address of this host");
}

int ofi_port_bind(struct ofi_port *port, const void *address, size_t length)
{
	struct ofi_name name = { 0 };
	struct rdmux_name *held;
	char text[OFI_NAME_TEXT];
	int err = read_name(&name, address, length);

	if (err)
		return err;
	if (port->held && name.port == port->name.port) {
		port->name = name;
		return 0;
	}
	err = rdmux_name_bind(RDMUX_SPACE_LIBFABRIC, name.port ? name.port : FIRST_FREE_PORT,
			      name.port ? name.port : UINT16_MAX, &held);
	if (err == -EADDRINUSE)
		rdmux_explain("another endpoint on this fabric has the name %s; choose another "
			      "service, or port 0 for any",
			      ofi_name_text(&name, text));
	if (err)
		return err;
	ofi_port_close(port);
	name.port = rdmux_name_port(held);
	port->name = name;
	port->held = held;
	return port->listener.request ? ofi_port_listen(port) : 0;
}

int ofi_port_listen(struct ofi_port *port)
{
	rdmux_listener_close(&port->listener);
	port->listener.space = RDMUX_SPACE_LIBFABRIC;
	port->listener.port = port->name.port;
	return rdmux_listener_open(&port->listener);
}

void ofi_port_close(struct ofi_port *port)
{
	rdmux_listener_close(&port->listener);
	if (port->held)
		rdmux_name_unbind(port->held);
	port->held = NULL;
}
