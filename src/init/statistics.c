#include "init/statistics.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/link.h"
#include "runtime/engine.h"
#include "runtime/status.h"
#include "scif/stream/stream.h"
#include "util/log.h"

static const char *const front_end_names[RDMUX_FRONT_END_ENGINE] = { "verbs", "libfabric", "scif" };

static void add_up(struct rdmux_counters *counters)
{
	*counters = *rdmux_status_settled();
	rdmux_stream_add_counts(counters);
	rdmux_links_add_counts(counters);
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

static struct totals totals_of(const struct rdmux_counters *counters)
{
	struct totals totals = { 0 };

	for (unsigned front_end = 0; front_end < RDMUX_FRONT_END_ENGINE; front_end++) {
		for (unsigned path = 0; path < RDMUX_PATHS; path++) {
			rdmux_count_add(&totals.all, &counters->of[front_end][path]);
			rdmux_count_add(&totals.paths[path], &counters->of[front_end][path]);
			rdmux_count_add(&totals.front_ends[front_end],
					&counters->of[front_end][path]);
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
		print_group(out, "paths", rdmux_path_names, totals.paths, RDMUX_PATHS);
		print_group(out, "front_ends", front_end_names, totals.front_ends,
			    RDMUX_FRONT_END_ENGINE);
		fputs("}\n", out);
	}
	if (!out || fclose(out))
		rdmux_complain("cannot append to the --stats file %s: %s", file,
			       strerrordesc_np(errno));
}
