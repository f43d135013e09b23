/* status.c: how an endpoint appears in `rdmux status`. */
#include "ofi/data/peer.h"

static const char *type_of(const struct ofi_endpoint *endpoint)
{
	static const char *const classes[] = {
		[FI_CLASS_SEP] = "SEP",
		[FI_CLASS_TX_CTX] = "TX_CTX",
		[FI_CLASS_RX_CTX] = "RX_CTX",
		[FI_CLASS_SRX_CTX] = "SRX_CTX",
	};

	if (ofi_endpoint_class(endpoint) != FI_CLASS_EP)
		return classes[ofi_endpoint_class(endpoint)];
	return endpoint->type == FI_EP_MSG ? "MSG" : endpoint->type == FI_EP_RDM ? "RDM" : "DGRAM";
}

static const char *state_of(const struct ofi_endpoint *endpoint)
{
	static const char *const names[] = {
		[OFI_PEER_CONNECTING] = "connecting",
		[OFI_PEER_UP] = "connected",
		[OFI_PEER_ENDED] = "shut down",
	};

	if (endpoint->connected)
		return names[endpoint->connected->state];
	return endpoint->enabled ? "enabled" : "open";
}

void ofi_endpoint_show(struct ofi_endpoint *endpoint)
{
	struct rdmux_status_description description = { .interface = "libfabric" };
	size_t class = ofi_endpoint_class(endpoint);
	char name[OFI_NAME_TEXT];

	if (!endpoint->shown) {
		endpoint->shown = rdmux_status_endpoint_open();
		endpoint->own_receiver.shown = endpoint->shown->queues;
	}
	if (class == FI_CLASS_EP || class == FI_CLASS_TX_CTX)
		description.capacities[RDMUX_STATUS_SENDS] = RDMUX_STATUS_UNBOUNDED;
	if (class != FI_CLASS_SEP && class != FI_CLASS_TX_CTX &&
	    endpoint->receiver == &endpoint->own_receiver) {
		description.capacities[RDMUX_STATUS_RECEIVES] = RDMUX_STATUS_UNBOUNDED;
		description.capacities[RDMUX_STATUS_UNEXPECTED] = RDMUX_STATUS_UNBOUNDED;
	}
	rdmux_status_text(description.type, "%s", type_of(endpoint));
	rdmux_status_text(description.state, "%s", state_of(endpoint));
	if (ofi_endpoint_name(endpoint)->port)
		rdmux_status_text(description.name, "%.63s",
				  ofi_name_text(ofi_endpoint_name(endpoint), name));
	if (endpoint->connected) {
		rdmux_status_text(description.peer, "%.63s",
				  ofi_name_text(&endpoint->connected->name, name));
		description.peer_address = endpoint->connected->connection.peer;
	}
	rdmux_status_describe(endpoint->shown, &description);
}
