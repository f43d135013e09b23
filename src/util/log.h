/* log.h: lines on stderr, each written whole and prefixed "rdmux: ". Safe from any thread. */
#ifndef RDMUX_UTIL_LOG_H
#define RDMUX_UTIL_LOG_H

#include "util/compiler.h"

/* Says why something failed. Rate-limited, and silent under --quiet. Keeps errno. */
RDMUX_API RDMUX_COLD RDMUX_PRINTF(1, 2) void rdmux_explain(const char *format, ...);

/* The same for what programs try in order to find out, so only under --verbose. */
RDMUX_API RDMUX_COLD RDMUX_PRINTF(1, 2) void rdmux_explain_probe(const char *format, ...);

/* These say why a call is refused and are -@error, for `return rdmux_refusal(EINVAL, "...")`. */
#define rdmux_refusal(error, ...) (rdmux_explain(__VA_ARGS__), -(error))
#define rdmux_quiet_refusal(error, ...) (rdmux_explain_probe(__VA_ARGS__), -(error))

/* Says why rdmux cannot work as it was set up. Always printed. Keeps errno. */
RDMUX_API RDMUX_COLD RDMUX_PRINTF(1, 2) void rdmux_complain(const char *format, ...);

/* From now on @tap hears every explanation, printed or not. It must not explain anything. */
void rdmux_log_tap(void (*tap)(const char *text));

#endif
