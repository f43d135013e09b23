/* environment.c: edits this process's environment, which `run` passes on and `env` prints. */
#include "cli/environment.h"

#include <libgen.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

/* The first holds the code; the others only keep the system's libraries of their names out. */
static const char *const preloads[] = {
	"libibverbs.so.1", "librdmacm.so.1", "libmlx5.so.1", "libefa.so.1", "libibverbs.so",
};

static const char **changed;
static size_t changed_count;

static void note_change(const char *name)
{
	for (size_t i = 0; i < changed_count; i++)
		if (!strcmp(changed[i], name))
			return;

	const char **longer = reallocarray(changed, changed_count + 1, sizeof(*changed));

	if (!longer)
		cli_fail(EXIT_FAILURE, "cannot set %s: %m", name);
	changed = longer;
	changed[changed_count++] = name;
}

void cli_variable_set(const char *name, const char *format, ...)
{
	va_list arguments;
	char *value;

	va_start(arguments, format);
	if (vasprintf(&value, format, arguments) < 0 || setenv(name, value, 1))
		cli_fail(EXIT_FAILURE, "cannot set %s: %m", name);
	va_end(arguments);
	free(value);
	note_change(name);
}

void cli_variables_print(void)
{
	for (size_t i = 0; i < changed_count; i++) {
		printf("export %s='", changed[i]);
		for (const char *c = getenv(changed[i]); c && *c; c++)
			if (*c == '\'')
				fputs("'\\''", stdout);
			else
				putchar(*c);
		puts("'");
	}
}

static bool list_has(const char *list, const char *item)
{
	size_t length = strlen(item);

	for (const char *at = list; (at = strstr(at, item)); at++)
		if ((at == list || at[-1] == ':') && (!at[length] || at[length] == ':'))
			return true;
	return false;
}

enum position {
	FIRST,
	LAST
};

/* Adds @item to a variable that is a list with colons, unless it is there. */
static void list_add(const char *name, const char *item, enum position position)
{
	const char *list = getenv(name);

	if (!list || !list[0])
		cli_variable_set(name, "%s", item);
	else if (list_has(list, item))
		note_change(name);
	else if (position == FIRST)
		cli_variable_set(name, "%s:%s", item, list);
	else
		cli_variable_set(name, "%s:%s", list, item);
}

static char *join_path(const char *folder, const char *name)
{
	char *path;

	if (asprintf(&path, "%s/%s", folder, name) < 0)
		cli_fail(EXIT_FAILURE, "out of memory");
	return path;
}

static char *find_library_folder(void)
{
	char *command = realpath("/proc/self/exe", NULL);

	if (!command)
		cli_fail(EXIT_FAILURE, "cannot tell where rdmux is installed: /proc/self/exe: %m");

	char *folder = join_path(dirname(dirname(command)), RDMUX_LIBRARY_FOLDER);

	free(command);
	if (strpbrk(folder, ":;"))
		cli_fail(EXIT_FAILURE,
			 "the dynamic linker cannot use %s; move rdmux to a path without : or ;",
			 folder);
	return folder;
}

/*
 * Ours come after the user's own preloads, which may wrap our calls or need to be first. A space
 * would split an entry of LD_PRELOAD, so under such a path the linker searches for the name.
 */
static void preload(const char *folder, const char *name)
{
	char *path = join_path(folder, name);

	if (!access(path, R_OK))
		list_add("LD_PRELOAD", strchr(folder, ' ') ? name : path, LAST);
	free(path);
}

void cli_environment_attach(void)
{
	char *folder = find_library_folder();

	list_add("LD_LIBRARY_PATH", folder, FIRST);
	for (size_t i = 0; i < RDMUX_COUNT(preloads); i++)
		preload(folder, preloads[i]);
	/* Without this, a program built with AddressSanitizer refuses to start behind a preload. */
	list_add("ASAN_OPTIONS", "verify_asan_link_order=0", LAST);
	free(folder);
}
