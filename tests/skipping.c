/* skipping.c: makes cmocka's skip() a failure where CI is set. Otherwise it would exit with 0. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

/* The names that the linker's --wrap gives. */
void skip_or_fail(const char *file, int line) __asm__("__wrap__skip");
void really_skip(const char *file, int line) __asm__("__real__skip");

void skip_or_fail(const char *file, int line)
{
	if (getenv("CI")) {
		print_error("CI is set, so nothing may be skipped\n");
		_fail(file, line);
	}
	really_skip(file, line);
}
