#include "init/statistics.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/link.h"
#include "runtime/engine.h"
#include "runtime/status.h"
#include "scif/stream/stream.h"
#include "util/log.h"
#include "util/system.h"

static const char *const front_end_names[RDMUX_FRONT_END_ENGINE] = { "verbs", "libfabric", "scif" };

static void add_up(struct rdmux_counters *counters)
{
	*counters = *rdmux_status_settled();
	rdmux_stream_add_counts(counters);
	rdmux_links_add_counts(counters);
}

void rdmux_counters_read(struct rdmux_counters *counters)
{
	rdmux_engine_guard();
	add_up(counters);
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

/* Without a stream, which would allocate. The longest line is less than half of this. */
struct line {
	char text[2048];
	size_t length;
};

RDMUX_PRINTF(2, 3) static void print(struct line *line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line->text + line->length, sizeof(line->text) - line->length, format, arguments);
	va_end(arguments);
	line->length = strlen(line->text);
}

static void print_group(struct line *line, const char *title, const char *const *names,
			const struct rdmux_count *counts, size_t count)
{
	print(line, ",\"%s\":{", title);
	for (size_t i = 0; i < count; i++)
		print(line,
		      "%s\"%s\":{\"operations\":%" PRIu64 ",\"bytes_sent\":%" PRIu64
		      ",\"bytes_received\":%" PRIu64 "}",
		      i ? "," : "", names[i], counts[i].operations, counts[i].bytes_sent,
		      counts[i].bytes_received);
	print(line, "}");
}

void rdmux_counters_report(const char *file)
{
	struct rdmux_counters counters;
	struct line line = { 0 };

	add_up(&counters);

	struct totals totals = totals_of(&counters);

	print(&line, "{\"pid\":%d,\"bytes_sent\":%" PRIu64 ",\"bytes_received\":%" PRIu64, getpid(),
	      totals.all.bytes_sent, totals.all.bytes_received);
	print_group(&line, "paths", rdmux_path_names, totals.paths, RDMUX_PATHS);
	print_group(&line, "front_ends", front_end_names, totals.front_ends,
		    RDMUX_FRONT_END_ENGINE);
	print(&line, "}\n");

	RDMUX_SCOPED int out = open(file, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);

	if (out < 0 || write(out, line.text, line.length) < 0)
		rdmux_complain("cannot append to the --stats file %s: %s", file,
			       strerrordesc_np(errno));
}
