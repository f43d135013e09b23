/*
 * stubs.c: the symbols that programs bind to and this device has no use for. They fail as on any
 * device without the feature, and quietly, since programs call them to find out what it has.
 */
#include <errno.h>
#include <stdint.h>

#include "util/compiler.h"

/* An intptr_t comes back in the register where callers look for an int, a size or a pointer. */
static intptr_t unsupported(intptr_t result)
{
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
		return unsupported(RESULT_##kind);                                                 \
	}

#include "stubs.inc"
