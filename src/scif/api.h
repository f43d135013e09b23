/* api.h: the public header, with its functions exported, and how they report a failure. */
#ifndef RDMUX_SCIF_API_H
#define RDMUX_SCIF_API_H

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/select.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <scif.h>
#pragma GCC visibility pop

#include "util/compiler.h"

/* Turns a count or -errno into what a call returns. */
static inline int64_t rdmux_scif_result(int64_t result)
{
	if (rdmux_likely(result >= 0))
		return result;
	errno = (int)-result;
	return -1;
}

static inline uint64_t rdmux_scif_page_size(void)
{
	return (uint64_t)getpagesize();
}

#endif
