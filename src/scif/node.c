/* node.c: which nodes exist. The host does, and so does the node that we are. */
#include "scif/endpoint.h"
#include "util/settings.h"

bool rdmux_scif_node_exists(unsigned node)
{
	const struct rdmux_settings *settings = rdmux_settings();

	return node <= RDMUX_NODE_MAX &&
	       (!node || node == settings->node || settings->nodes[node].listed);
}

int scif_get_nodeIDs(uint16_t *nodes, int len, uint16_t *self)
{
	int before = errno;
	int count = 0;

	if (!rdmux_settings())
		return rdmux_scif_result(-EINVAL, before);
	if (len < 0)
		return rdmux_scif_result(-ENOMEM, before);
	if (!self || (len && !nodes))
		return rdmux_scif_result(-EFAULT, before);
	for (unsigned node = 0; node <= RDMUX_NODE_MAX; node++) {
		if (!rdmux_scif_node_exists(node))
			continue;
		if (count < len)
			nodes[count] = node;
		count++;
	}
	*self = rdmux_settings()->node;
	return rdmux_scif_result(count, before);
}
