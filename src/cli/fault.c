/* fault.c: `rdmux fault`, which hands faults to a running process. */
#include <argz.h>
#include <errno.h>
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

static int hand_over(pid_t pid, const char *faults)
{
	char why[RDMUX_FAULT_TEXT] = "";
	int err = rdmux_control_send(pid, faults, why);

	if (err == -ESRCH)
		rdmux_complain("process %d is not on fabric \"%s\"; it must be yours, run through "
			       "rdmux in this network namespace, and have made its first RDMA call",
			       pid, rdmux_settings()->fabric);
	else if (err == -ETIMEDOUT)
		rdmux_complain("process %d does not answer; if it is stopped, it takes the fault "
			       "when it resumes",
			       pid);
	else if (err)
		rdmux_complain("process %d did not take the fault: %s", pid,
			       err == -EINVAL ? why : strerror(-err));
	return err ? EXIT_FAILURE : EXIT_SUCCESS;
}

int cli_fault(char **words)
{
	static struct rdmux_fault_list parsed;

	if (!words[0] || !words[1])
		cli_fail(CLI_EXIT_USAGE, "fault needs a process id and a fault, as in: " EXAMPLE);

	pid_t pid = read_pid(words[0]);
	char *faults;
	size_t length;

	if (argz_create(words + 1, &faults, &length))
		cli_fail(EXIT_FAILURE, "cannot read the faults: %m");
	argz_stringify(faults, length, ';');

	int status = rdmux_faults_parse(faults, "fault", &parsed) ? CLI_EXIT_USAGE
								  : hand_over(pid, faults);

	free(faults);
	return status;
}
