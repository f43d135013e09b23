/* main.c: finds the subcommand, applies the options and runs it. */
#include <stdio.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/options.h"

struct command {
	const char *name;
	const char *operands; /* NULL if it takes none */
	const char *help;
	int (*run)(char **words);
	const char *own_options; /* for the help text, or NULL */
	int (*apply_own_option)(char **words);
};

static const struct command commands[] = {
	{ "run", "[--] PROGRAM [ARG...]", "Run a program with rdmux as its RDMA device.", cli_run,
	  NULL, NULL },
	{ "env", NULL, "Print the same settings as shell exports: eval \"$(rdmux env)\"", cli_env,
	  NULL, NULL },
	{ "doctor", NULL, "Say which paths work here, and why not.", cli_doctor, NULL, NULL },
	{ "status", NULL,
	  "Show your processes, their endpoints, links and regions, and their errors.", cli_status,
	  "[--json] [--all]", cli_status_option },
	{ "top", NULL, "Show the same again and again, with the busiest first.", cli_top,
	  "[--json] [--all] [--interval SECONDS] [--count N]", cli_top_option },
	{ "fault", "PID SPEC...", "Inject faults into a running process.", cli_fault, NULL, NULL },
};

static void print_help(void)
{
	puts("rdmux: RDMA without the hardware\n\nUsage:");
	for (const struct command *c = commands; c < commands + RDMUX_COUNT(commands); c++)
		printf("  rdmux %s %s%s[OPTIONS]%s%s\n      %s\n", c->name,
		       c->own_options ? c->own_options : "", c->own_options ? " " : "",
		       c->operands ? " " : "", c->operands ? c->operands : "", c->help);
	puts("  rdmux --help, rdmux --version\n\nOptions, each also an environment variable:");
	cli_options_print_help();
}

static _Noreturn void finish(int status)
{
	if (fflush(stdout) || ferror(stdout))
		cli_fail(EXIT_FAILURE, "cannot write the output: %m");
	exit(status);
}

/* Returns the words after the options. */
static char **apply_options(char **words, int (*apply_own)(char **words))
{
	while (words[0] && words[0][0] == '-') {
		if (!strcmp(words[0], "--"))
			return words + 1;
		if (!strcmp(words[0], "--help") || !strcmp(words[0], "-h")) {
			print_help();
			finish(EXIT_SUCCESS);
		}
		if (!strcmp(words[0], "--version") || !strcmp(words[0], "-V")) {
			puts("rdmux " RDMUX_VERSION);
			finish(EXIT_SUCCESS);
		}

		int taken = apply_own ? apply_own(words) : 0;

		words += taken ? taken : cli_option_apply(words);
	}
	return words;
}

static const struct command *find_command(const char *name)
{
	if (!name)
		cli_fail(CLI_EXIT_USAGE, "a command is missing; see rdmux --help");
	if (!strcmp(name, "help")) {
		print_help();
		finish(EXIT_SUCCESS);
	}
	for (size_t i = 0; i < RDMUX_COUNT(commands); i++)
		if (!strcmp(commands[i].name, name))
			return &commands[i];
	cli_fail(CLI_EXIT_USAGE, "there is no command %s; try rdmux run %s, or see rdmux --help",
		 name, name);
}

int main(int argc, char **argv)
{
	char **words = apply_options(argv + (argc > 0), NULL);
	const struct command *command = find_command(words[0]);

	words = apply_options(words + 1, command->apply_own_option);
	if (words[0] && !command->operands)
		cli_fail(CLI_EXIT_USAGE, "%s takes only options, not %s", command->name, words[0]);
	cli_options_finish();
	finish(command->run(words));
}
