/* options.c: an option sets its variable, so the libraries have one place to look. */
#include "cli/options.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/environment.h"
#include "util/settings.h"
#include "util/words.h"

static const struct rdmux_setting *find_option(const char *word, size_t length)
{
	const struct rdmux_setting *setting;

	for (size_t i = 0; (setting = rdmux_setting_at(i)); i++)
		if (strlen(setting->option) == length && !strncmp(setting->option, word, length))
			return setting;
	cli_fail(CLI_EXIT_USAGE, "there is no option %.*s; see rdmux --help", (int)length, word);
}

int cli_option_apply(char **words)
{
	const char *equals = strchrnul(words[0], '=');
	const struct rdmux_setting *setting = find_option(words[0], (size_t)(equals - words[0]));
	bool takes_next_word = !*equals && setting->value;
	const char *value = "1";

	if (takes_next_word)
		value = words[1];
	else if (*equals)
		value = equals + 1;
	/* An empty value is most often a shell variable that was never set. */
	if (!value || !value[0] || (takes_next_word && !strncmp(value, "--", 2)))
		cli_fail(CLI_EXIT_USAGE, "%s needs a value: %s", setting->option,
			 setting->value ? setting->value : "yes|no");
	if (rdmux_setting_check(setting, setting->option, value))
		exit(CLI_EXIT_USAGE);
	if (setting->repeats && cli_variable_was_set(setting->variable))
		cli_variable_set(setting->variable, "%s;%s", getenv(setting->variable), value);
	else
		cli_variable_set(setting->variable, "%s", value);
	return takes_next_word ? 2 : 1;
}

/* The program may change its folder, and a shell leaves the tilde in --stats=~/file alone. */
static void make_absolute(const char *variable)
{
	const char *path = getenv(variable);
	const char *home = getenv("HOME");

	if (!path)
		return;
	path += strspn(path, RDMUX_BLANKS);
	if (!path[0] || path[0] == '/')
		return;
	if (home && !strncmp(path, "~/", 2)) {
		cli_variable_set(variable, "%s%s", home, path + 1);
		return;
	}

	char *folder = getcwd(NULL, 0);

	if (!folder)
		cli_fail(EXIT_FAILURE, "cannot tell where %s is: the working folder: %m", path);
	cli_variable_set(variable, "%s/%s", folder, path);
	free(folder);
}

void cli_options_finish(void)
{
	const struct rdmux_setting *setting;

	for (size_t i = 0; (setting = rdmux_setting_at(i)); i++)
		if (setting->is_path)
			make_absolute(setting->variable);
	if (!rdmux_settings())
		exit(CLI_EXIT_USAGE);
}

void cli_options_print_help(void)
{
	const struct rdmux_setting *setting;

	for (size_t i = 0; (setting = rdmux_setting_at(i)); i++)
		printf("  %s%s%s  (%s)\n      %s\n", setting->option, setting->value ? " " : "",
		       setting->value ? setting->value : "", setting->variable, setting->help);
}
