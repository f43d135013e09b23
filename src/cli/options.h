/* options.h: the options that the table of settings defines. */
#ifndef RDMUX_CLI_OPTIONS_H
#define RDMUX_CLI_OPTIONS_H

/*
 * Applies the option in words[0], with its value, by setting its variable. Returns how many words
 * that took.
 */
int cli_option_apply(char **words);

/* Checks the variables that no option replaced, and makes the paths among them absolute. */
void cli_options_finish(void);

void cli_options_print_help(void);

#endif
