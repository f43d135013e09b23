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

/*
 * Turns a count or -errno into what a call returns. Each call of the original library was one
 * system call, so programs count on a success to leave errno as it was @before.
 */
static inline int64_t rdmux_scif_result(int64_t result, int before)
{
	errno = rdmux_likely(result >= 0) ? before : (int)-result;
	return RDMUX_MAX(result, -1);
}

static inline uint64_t rdmux_scif_page_size(void)
{
	return (uint64_t)getpagesize();
}

#endif
