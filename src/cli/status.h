/*
 * status.h: a snapshot is a copy of the status pages that this user may open. Two of them make a
 * report, which is the JSON that docs/status.md describes, and from which the text is printed.
 *
 * Pages are read, never mapped, so a hole costs their process no memory. Each record in a copy is
 * whole and its texts end, but its numbers are whatever the process left there.
 */
#ifndef RDMUX_CLI_STATUS_H
#define RDMUX_CLI_STATUS_H

#include <jansson.h>
#include <stdio.h>
#include <sys/types.h>

#include "proto/status_page.h"

struct cli_link {
	struct rdmux_status_link record;
	struct rdmux_counters counters; /* of messages and, if @complete, of the direct path */
	bool complete;
};

struct cli_process {
	pid_t pid;
	char state;    /* the kernel's letter */
	char *command; /* its words, each ended by a zero */
	size_t command_length;
	bool understood; /* if not, its page has another layout and all that follows is empty */
	uint64_t read_at;
	struct rdmux_status_header header;
	struct rdmux_counters counters; /* since it started */
	struct cli_link *links;
	struct rdmux_status_endpoint *endpoints;
	struct rdmux_status_region *regions;
	size_t link_count, endpoint_count, region_count;
};

/* In order of process id. */
struct cli_snapshot {
	struct cli_process *processes;
	size_t count;
};

/* @fabric is NULL for all. */
struct cli_snapshot cli_snapshot_take(const char *fabric);
void cli_snapshot_free(struct cli_snapshot *snapshot);

/* What a SCIF endpoint's stream adds to @counters. */
void cli_stream_add_counts(const struct rdmux_status_stream *stream,
			   struct rdmux_counters *counters);

/* Rates are those since @before. Of each process's regions, at most @most_regions are listed. */
json_t *cli_report_build(const struct cli_snapshot *now, const struct cli_snapshot *before,
			 size_t most_regions);

/* Lists at most @most_rows of each kind of object for a process, the most telling ones first. */
void cli_report_print(FILE *out, const json_t *report, size_t most_rows);

/* A table with a line for each process. */
void cli_report_print_summary(FILE *out, const json_t *report);

#endif
