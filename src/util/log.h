/* log.h: lines on stderr, each written whole and prefixed "rdmux: ". Safe from any thread. */
#ifndef RDMUX_UTIL_LOG_H
#define RDMUX_UTIL_LOG_H

#include "util/compiler.h"

/* Says why something failed. Rate-limited, and silent under --quiet. Keeps errno. */
RDMUX_API RDMUX_COLD RDMUX_PRINTF(1, 2) void rdmux_explain(const char *format, ...);

/* Says why rdmux cannot work as it was set up. Always printed. Keeps errno. */
RDMUX_API RDMUX_COLD RDMUX_PRINTF(1, 2) void rdmux_complain(const char *format, ...);

/* From now on @tap hears every explanation, printed or not. It must not explain anything. */
void rdmux_log_tap(void (*tap)(const char *text));

#endif
