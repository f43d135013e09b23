/* status_report.h: the report, as the JSON that docs/status.md describes, and as text. */
#ifndef RDMUX_CLI_STATUS_REPORT_H
#define RDMUX_CLI_STATUS_REPORT_H

#include <jansson.h>
#include <stdio.h>

#include "cli/status_reader.h"

/* Rates are those since @before. Of each process's regions, at most @most_regions are listed. */
json_t *cli_report_build(const struct cli_snapshot *now, const struct cli_snapshot *before,
			 size_t most_regions);

/* Any bytes as a JSON string, with U+FFFD for each that is not UTF-8. */
json_t *cli_json_text(const char *text);

/* Lists at most @most_rows of each kind of object for a process, the most telling ones first. */
void cli_report_print(FILE *out, const json_t *report, size_t most_rows);

/* A table with a line for each process. */
void cli_report_print_summary(FILE *out, const json_t *report);

/* Which paths a link uses, and why. @peer is NULL if its page is out of sight. */
json_t *cli_report_paths(const struct cli_process *process, const struct rdmux_status_link *link,
			 const struct cli_process *peer);

/* How many regions a process has, how many are shared, and why the others are not. */
json_t *cli_report_sharing(const struct cli_process *process);
const char *cli_region_cause(const struct cli_process *process,
			     const struct rdmux_status_region *region);

#endif
