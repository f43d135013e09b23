/*
 * growth.h: costs that must not grow faster than the job, with the command line of `bare`.
 *
 * A job has @count items of @size bytes. The result is seconds for one, unless it says otherwise.
 */
#ifndef RDMUX_BENCH_GROWTH_H
#define RDMUX_BENCH_GROWTH_H

#include "bare/bare.h"

void growth_allow_descriptors(void);

double growth_register(struct bare_job job);
/* The items are open descriptors, and the result is for one registration. */
double growth_register_among_descriptors(struct bare_job job);
double growth_deregister_freed(struct bare_job job);
/* They share a CQ, in which each has a completion. */
double growth_destroy_qps(struct bare_job job);
/* The bytes that become resident, in all. */
double growth_locked_memory(struct bare_job job);
/* Another thread's longest send, while all of the items are registered as one region. */
double growth_stall(struct bare_job job);

double growth_cancel(struct bare_job job);

double growth_connect_and_close(struct bare_job job);
double growth_close_mapped(struct bare_job job);
/* Both ends and a busy process share one core. */
double growth_scif_stream(struct bare_job job);
double growth_socket_stream(struct bare_job job);

#endif
