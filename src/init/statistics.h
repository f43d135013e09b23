/* statistics.h: the totals of a process. */
#ifndef RDMUX_INIT_STATISTICS_H
#define RDMUX_INIT_STATISTICS_H

#include "proto/counters.h"

/* The totals so far. Call it with no lock held. */
RDMUX_API void rdmux_counters_read(struct rdmux_counters *counters);

/* The total of one path over all front ends. Call it with no lock held. */
RDMUX_API struct rdmux_count rdmux_counters_of_path(enum rdmux_path path);

/* For the engine, under its lock. The report is the line that --stats asks for. */
void rdmux_counters_report(const char *file);

#endif
