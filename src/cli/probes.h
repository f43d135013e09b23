/* probes.h: tries each thing that rdmux needs from the system, by doing it. */
#ifndef RDMUX_CLI_PROBES_H
#define RDMUX_CLI_PROBES_H

enum cli_verdict {
	CLI_WORKS,
	CLI_LIMITED,
	CLI_MISSING,
};

struct cli_finding {
	enum cli_verdict verdict;
	char text[512]; /* what was found and, if it is not all well, the cause and the remedy */
};

struct cli_finding cli_probe_libraries(void);
struct cli_finding cli_probe_shared_memory(void);
struct cli_finding cli_probe_page_guard(void);
struct cli_finding cli_probe_cross_memory(void);
struct cli_finding cli_probe_tcp(void);
struct cli_finding cli_probe_cores(void);
struct cli_finding cli_probe_descriptors(void);
struct cli_finding cli_probe_sizes(void);
struct cli_finding cli_probe_mappings(void);

#endif
