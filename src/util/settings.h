/* settings.h: every option of the command, which is also an RDMUX_* variable, from one table. */
#ifndef RDMUX_UTIL_SETTINGS_H
#define RDMUX_UTIL_SETTINGS_H

#include <stdbool.h>

#include "util/compiler.h"

#define RDMUX_FABRIC_NAME_MAX 48

enum rdmux_direct_mode {
	RDMUX_DIRECT_AUTO,
	RDMUX_DIRECT_MAP,
	RDMUX_DIRECT_CMA,
	RDMUX_DIRECT_NONE,
};

enum rdmux_transport_mode {
	RDMUX_TRANSPORT_AUTO,
	RDMUX_TRANSPORT_TCP,
};

/* A text that was not given is NULL. */
struct rdmux_settings {
	const char *fabric; /* never NULL */
	enum rdmux_direct_mode direct;
	enum rdmux_transport_mode transport;
	const char *listen;
	const char *key;
	const char *stats;
	bool quiet;
};

/*
 * The settings in the environment, read on the first call. If a variable is bad, the first call
 * says so on stderr and every call returns NULL.
 */
RDMUX_API const struct rdmux_settings *rdmux_settings(void);

#endif
