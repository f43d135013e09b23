/* clock.h: monotonic time, in nanoseconds. */
#ifndef RDMUX_UTIL_CLOCK_H
#define RDMUX_UTIL_CLOCK_H

#include <stdint.h>
#include <time.h>

#define RDMUX_MICROSECOND UINT64_C(1000)
#define RDMUX_MILLISECOND UINT64_C(1000000)
#define RDMUX_SECOND UINT64_C(1000000000)
#define RDMUX_MINUTE (60 * RDMUX_SECOND)

static inline uint64_t rdmux_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * RDMUX_SECOND + (uint64_t)now.tv_nsec;
}

/* Cheaper, and behind by up to a tick of the kernel. */
static inline uint64_t rdmux_coarse_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return (uint64_t)now.tv_sec * RDMUX_SECOND + (uint64_t)now.tv_nsec;
}

#endif
