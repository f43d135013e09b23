/* nodes.h: which SCIF nodes exist, and on which hosts. */
#ifndef RDMUX_UTIL_NODES_H
#define RDMUX_UTIL_NODES_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#define RDMUX_NODE_MAX 256

struct rdmux_node {
	bool listed;
	struct in6_addr host; /* unspecified for this host; IPv4 addresses are mapped */
};

/* False unless all of @text is a node's number. */
bool rdmux_node_parse(const char *text, uint16_t *number);

/* Replaces @nodes with a list such as "0-2,3=10.0.0.2". Edits @text. False if it is malformed. */
bool rdmux_nodes_parse(char *text, struct rdmux_node nodes[RDMUX_NODE_MAX + 1]);

#endif
