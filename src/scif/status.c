/* status.c: how an endpoint appears in `rdmux status`. */
#include "runtime/engine.h"
#include "scif/endpoint.h"

void rdmux_scif_show(struct rdmux_scif_endpoint *endpoint)
{
	static const char *const states[] = {
		[RDMUX_SCIF_IDLE] = "open",
		[RDMUX_SCIF_LISTENING] = "listening",
		[RDMUX_SCIF_CONNECTING] = "connecting",
		[RDMUX_SCIF_CONNECTED] = "connected",
	};
	struct rdmux_status_description description = { .interface = "scif", .type = "endpoint" };
	enum rdmux_scif_state state = endpoint->state;
	struct rdmux_port_id id = endpoint->port.id;

	if (!endpoint->shown)
		endpoint->shown = rdmux_status_endpoint_open();
	endpoint->shown_by = rdmux_engine_identity()->incarnation;
	rdmux_status_text(description.state, "%s",
			  state == RDMUX_SCIF_IDLE && id.port ? "bound" : states[state]);
	if (id.port)
		rdmux_status_text(description.name, "%u:%u", id.node, id.port);
	if (state == RDMUX_SCIF_CONNECTING || state == RDMUX_SCIF_CONNECTED)
		rdmux_status_text(description.peer, "%u:%u", endpoint->target.node,
				  endpoint->target.port);
	if (state == RDMUX_SCIF_CONNECTED)
		rdmux_dedicated_show(endpoint->link, endpoint->shown);
	rdmux_status_describe(endpoint->shown, &description);
}
