/* environment.h: the variables that attach a program to rdmux. */
#ifndef RDMUX_CLI_ENVIRONMENT_H
#define RDMUX_CLI_ENVIRONMENT_H

#include <stdbool.h>

#include "util/compiler.h"

/* The libraries that `run` preloads, then NULL. */
extern const char *const cli_preloads[];

/* The path of one of our libraries, found from the command's own. The caller frees it. */
char *cli_library_path(const char *name);

/* Sets a variable, and notes it for cli_variables_print. @name must stay valid. */
RDMUX_PRINTF(2, 3) void cli_variable_set(const char *name, const char *format, ...);

/* By this command, and not by whoever started it. */
bool cli_variable_was_set(const char *name);

/* Prints the variables that were set, as commands for a POSIX shell. */
void cli_variables_print(void);

/* Sets what makes a program load our libraries. Doing it twice changes nothing more. */
void cli_environment_attach(void);

#endif
