#include "engine/observe/counters.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/dedicated/dedicated.h"
#include "engine/engine.h"
#include "engine/names/link.h"
#include "util/log.h"

static const char *const path_names[RDMUX_PATHS] = { "map", "cma", "shm", "tcp" };
static const char *const front_end_names[RDMUX_FRONT_END_ENGINE] = { "verbs", "libfabric", "scif" };

/* All but the direct operations on living links, which count in memory that both ends map. */
static struct rdmux_counters settled;

struct rdmux_count *rdmux_counter(enum rdmux_front_end front_end, enum rdmux_path path)
{
	return &settled.of[front_end][path];
}

struct rdmux_counters *rdmux_counters_settled(void)
{
	return &settled;
}

void rdmux_counters_reset(void)
{
	rdmux_dedicated_count();
	settled = (struct rdmux_counters){ 0 };
}

static void add_up(struct rdmux_counters *counters)
{
	rdmux_dedicated_count();
	*counters = settled;
	rdmux_links_add_direct_counts(counters);
}

void rdmux_counters_read(struct rdmux_counters *counters)
{
	rdmux_engine_lock();
	add_up(counters);
	rdmux_engine_unlock();
}

struct totals {
	struct rdmux_count all, paths[RDMUX_PATHS], front_ends[RDMUX_FRONT_END_ENGINE];
};

static void add(struct rdmux_count *sum, const struct rdmux_count *count)
{
	sum->operations += count->operations;
	sum->bytes_sent += count->bytes_sent;
	sum->bytes_received += count->bytes_received;
}

static struct totals totals_of(const struct rdmux_counters *counters)
{
	struct totals totals = { 0 };

	for (unsigned front_end = 0; front_end < RDMUX_FRONT_END_ENGINE; front_end++) {
		for (unsigned path = 0; path < RDMUX_PATHS; path++) {
			add(&totals.all, &counters->of[front_end][path]);
			add(&totals.paths[path], &counters->of[front_end][path]);
			add(&totals.front_ends[front_end], &counters->of[front_end][path]);
		}
	}
	return totals;
}

struct rdmux_count rdmux_counters_of_path(enum rdmux_path path)
{
	struct rdmux_counters counters;

	rdmux_counters_read(&counters);
	return totals_of(&counters).paths[path];
}

static void print_group(FILE *out, const char *title, const char *const *names,
			const struct rdmux_count *counts, size_t count)
{
	fprintf(out, ",\"%s\":{", title);
	for (size_t i = 0; i < count; i++)
		fprintf(out,
			"%s\"%s\":{\"operations\":%" PRIu64 ",\"bytes_sent\":%" PRIu64
			",\"bytes_received\":%" PRIu64 "}",
			i ? "," : "", names[i], counts[i].operations, counts[i].bytes_sent,
			counts[i].bytes_received);
	fputc('}', out);
}

void rdmux_counters_report(const char *file)
{
	struct rdmux_counters counters;
	/* The line is far shorter than the buffer, so it is appended whole, in one write. */
	FILE *out = fopen(file, "ae");

	if (out) {
		add_up(&counters);

		struct totals totals = totals_of(&counters);

		fprintf(out, "{\"pid\":%d,\"bytes_sent\":%" PRIu64 ",\"bytes_received\":%" PRIu64,
			getpid(), totals.all.bytes_sent, totals.all.bytes_received);
		print_group(out, "paths", path_names, totals.paths, RDMUX_PATHS);
		print_group(out, "front_ends", front_end_names, totals.front_ends,
			    RDMUX_FRONT_END_ENGINE);
		fputs("}\n", out);
	}
	if (!out || fclose(out))
		rdmux_complain("cannot append to the --stats file %s: %s", file,
			       strerrordesc_np(errno));
}
