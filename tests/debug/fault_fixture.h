/* fault_fixture.h: gives faults to a test's own process, or to another, as a user would. */
#ifndef TESTS_DEBUG_FAULT_FIXTURE_H
#define TESTS_DEBUG_FAULT_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/compiler.h"

/* Runs `rdmux fault`, which must succeed. */
static inline RDMUX_PRINTF(2, 3) void inject(pid_t target, const char *format, ...)
{
	char number[16], spec[256];
	char *words[] = { "rdmux", "fault", number, spec, NULL };
	va_list arguments;
	pid_t command;
	int status;

	snprintf(number, sizeof(number), "%d", target);
	va_start(arguments, format);
	vsnprintf(spec, sizeof(spec), format, arguments);
	va_end(arguments);
	assert_int_equal(posix_spawnp(&command, words[0], NULL, NULL, words, environ), 0);
	assert_int_equal(waitpid(command, &status, 0), command);
	assert_int_equal(status, 0);
}

#endif
