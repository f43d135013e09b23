/*
 * stubs.c: the symbols that programs bind to and this device has no use for. They fail as on any
 * device without the feature, and quietly, since programs call them to find out what it has.
 */
#include <errno.h>
#include <stdint.h>

#include "util/log.h"

/* An intptr_t comes back in the register where callers look for an int, a size or a pointer. */
static intptr_t unsupported(const char *name, intptr_t result)
{
	rdmux_explain_probe("%s: the device does not have this call", name);
	errno = EOPNOTSUPP;
	return result;
}

#define RESULT_errno EOPNOTSUPP
#define RESULT_negative (-EOPNOTSUPP)
#define RESULT_minus (-1)
#define RESULT_zero 0

#define STUB(name, kind)                                                                           \
	RDMUX_API intptr_t name(void);                                                             \
	intptr_t name(void)                                                                        \
	{                                                                                          \
		return unsupported(#name, RESULT_##kind);                                          \
	}

#include "stubs.inc"
