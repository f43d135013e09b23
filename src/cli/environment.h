/* environment.h: the variables that attach a program to rdmux. */
#ifndef RDMUX_CLI_ENVIRONMENT_H
#define RDMUX_CLI_ENVIRONMENT_H

#include "util/compiler.h"

/* Sets a variable, and notes it for cli_variables_print. @name must stay valid. */
RDMUX_PRINTF(2, 3) void cli_variable_set(const char *name, const char *format, ...);

/* Prints the variables that were set, as commands for a POSIX shell. */
void cli_variables_print(void);

/* Sets what makes a program load our libraries. Doing it twice changes nothing more. */
void cli_environment_attach(void);

#endif
