#include "util/nodes.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "util/words.h"

static char *trim(char *text)
{
	size_t length = strlen(text);

	while (length && isblank((unsigned char)text[length - 1]))
		text[--length] = '\0';
	return text + strspn(text, " \t");
}

bool rdmux_node_parse(const char *text, uint16_t *number)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (!isdigit((unsigned char)text[0]) || *end || value > RDMUX_NODE_MAX)
		return false;
	*number = (uint16_t)value;
	return true;
}

static bool parse_host(char *text, struct in6_addr *host)
{
	size_t length = strlen(text);

	if (text[0] == '[' && text[length - 1] == ']') {
		text[length - 1] = '\0';
		text++;
	}
	return rdmux_host_parse(text, host);
}

static bool parse_entry(char *text, struct rdmux_node *nodes)
{
	struct rdmux_node node = { .listed = true };
	char *range = strsep(&text, "=");
	char *start = strsep(&range, "-");
	uint16_t first, last;

	if (!rdmux_node_parse(trim(start), &first) ||
	    !rdmux_node_parse(trim(range ? range : start), &last) || last < first ||
	    (text && !parse_host(trim(text), &node.host)))
		return false;
	for (unsigned number = first; number <= last; number++) {
		if (nodes[number].listed)
			return false;
		nodes[number] = node;
	}
	return true;
}

bool rdmux_nodes_parse(char *text, struct rdmux_node nodes[RDMUX_NODE_MAX + 1])
{
	memset(nodes, 0, (RDMUX_NODE_MAX + 1) * sizeof(*nodes));
	while (text)
		if (!parse_entry(strsep(&text, ","), nodes))
			return false;
	return true;
}
