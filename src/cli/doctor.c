/* doctor.c: `rdmux doctor` runs the probes, and fails if the options need what is missing. */
#include <stdio.h>

#include "cli/cli.h"
#include "cli/probes.h"
#include "util/settings.h"

struct check {
	const char *name;
	struct cli_finding (*probe)(void);
	bool needed;
};

static const char *const verdict_words[] = {
	[CLI_WORKS] = "ok",
	[CLI_LIMITED] = "limited",
	[CLI_MISSING] = "no",
};

int cli_doctor(char **words)
{
	const struct rdmux_settings *settings = rdmux_settings();
	const struct check checks[] = {
		{ "libraries", cli_probe_libraries, true },
		{ "shm", cli_probe_shared_memory, true },
		{ "map", cli_probe_page_guard, false },
		{ "cma", cli_probe_cross_memory, settings->direct == RDMUX_DIRECT_CMA },
		{ "tcp", cli_probe_tcp, rdmux_settings_use_tcp(settings) },
		{ "cores", cli_probe_cores, false },
		{ "descriptors", cli_probe_descriptors, false },
		{ "sizes", cli_probe_sizes, false },
		{ "mappings", cli_probe_mappings, false },
	};
	bool usable = true;

	for (const struct check *check = checks; check < checks + RDMUX_COUNT(checks); check++) {
		struct cli_finding finding = check->probe();

		printf("%-12s %-8s %s\n", check->name, verdict_words[finding.verdict],
		       finding.text);
		if (check->needed && finding.verdict == CLI_MISSING)
			usable = false;
	}
	puts(usable ? "\nrdmux works here." : "\nrdmux cannot work here as it is set up.");
	return usable ? EXIT_SUCCESS : EXIT_FAILURE;
}
