/* limits.c: the measurements of the program `bare`. */
#include "bare.h"

const struct bare_measurement bare_measurements[] = {
	{ "cache-line", bare_cache_line },
	{ "memcpy", bare_memcpy },
	{ "attach-latency", bare_attach_latency },
	{ "attach-stream", bare_attach_stream },
	{ "socket-latency", bare_socket_latency },
	{ "socket-stream", bare_socket_stream },
	{ NULL, NULL },
};
