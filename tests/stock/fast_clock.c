/*
 * fast_clock.c: a preload that makes gettimeofday run fast.
 *
 * For each size, perftest spins on gettimeofday for a fifth of a second to calibrate its clock,
 * which is nearly all the time of a run over all sizes. Tests read none of its timings, and rdmux
 * has no use for the time of day.
 */
#include <stdint.h>
#include <sys/time.h>

#include "util/clock.h"
#include "util/compiler.h"

#define SPEED 100

RDMUX_API int gettimeofday(struct timeval *restrict time, void *restrict zone)
{
	uint64_t microseconds = rdmux_now() / (RDMUX_MICROSECOND / SPEED);

	time->tv_sec = (time_t)(microseconds / 1000000);
	time->tv_usec = (suseconds_t)(microseconds % 1000000);
	return 0;
}
