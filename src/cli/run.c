/* run.c: `rdmux run` and `rdmux env`. */
#include <errno.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/environment.h"

int cli_run(char **words)
{
	if (!words[0])
		cli_fail(CLI_EXIT_USAGE, "run needs a program, as in: rdmux run ib_write_bw");
	cli_environment_attach();
	execvp(words[0], words);
	rdmux_complain("cannot run %s: %m", words[0]);
	return errno == ENOENT ? CLI_EXIT_NOT_FOUND : CLI_EXIT_CANNOT_EXECUTE;
}

int cli_env(char **words)
{
	cli_environment_attach();
	cli_variables_print();
	return EXIT_SUCCESS;
}
