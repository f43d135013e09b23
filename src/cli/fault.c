/* fault.c: `rdmux fault`, which hands faults to a running process. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli/cli.h"
#include "debug/control.h"
#include "util/settings.h"

#define EXAMPLE "rdmux fault 4711 port=down"

static pid_t read_pid(const char *word)
{
	char *end;
	long pid = strtol(word, &end, 10);

	if (*end || pid <= 0 || pid > INT32_MAX)
		cli_fail(CLI_EXIT_USAGE, "\"%s\" is not a process id; try, say: " EXAMPLE, word);
	return (pid_t)pid;
}

/* The caller frees it. */
static char *join(char **specs)
{
	char *text;
	size_t length;
	FILE *stream = open_memstream(&text, &length);

	for (char **spec = specs; stream && *spec; spec++)
		fprintf(stream, "%s%s", spec == specs ? "" : ";", *spec);
	if (!stream || fclose(stream))
		cli_fail(EXIT_FAILURE, "cannot read the faults: %m");
	return text;
}

static void report(pid_t pid, int err, const char *why)
{
	if (err == -ESRCH)
		rdmux_complain("process %d is not on fabric \"%s\"; it must be yours, run through "
			       "rdmux in this network namespace, and have made its first RDMA call",
			       pid, rdmux_settings()->fabric);
	else if (err == -ETIMEDOUT)
		rdmux_complain("process %d does not answer; if it is stopped, it takes the fault "
			       "when it resumes",
			       pid);
	else
		rdmux_complain("process %d did not take the fault: %s", pid,
			       err == -EINVAL ? why : strerror(-err));
}

int cli_fault(char **words)
{
	static struct rdmux_fault_list parsed;
	char why[RDMUX_FAULT_TEXT] = "";

	if (!words[0] || !words[1])
		cli_fail(CLI_EXIT_USAGE, "fault needs a process id and a fault, as in: " EXAMPLE);

	pid_t pid = read_pid(words[0]);
	char *faults = join(words + 1);
	bool is_bad = rdmux_faults_parse(faults, "fault", &parsed);
	int err = is_bad ? 0 : rdmux_control_send(pid, faults, why);

	free(faults);
	if (err)
		report(pid, err, why);
	if (is_bad)
		return CLI_EXIT_USAGE;
	return err ? EXIT_FAILURE : EXIT_SUCCESS;
}
