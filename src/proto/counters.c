#include "proto/counters.h"

const char *const rdmux_path_names[RDMUX_PATHS] = { "map", "cma", "shm", "tcp" };

void rdmux_counters_add(struct rdmux_counters *sums, const struct rdmux_counters *counters)
{
	for (unsigned front_end = 0; front_end < RDMUX_FRONT_ENDS; front_end++)
		for (unsigned path = 0; path < RDMUX_PATHS; path++)
			rdmux_count_add(&sums->of[front_end][path], &counters->of[front_end][path]);
}
