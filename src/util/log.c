/*
 * log.c: lines on stderr.
 *
 * Threading: no lock but the tap's, no allocation and no cancellation point, so a caller
 *            may hold any other lock.
 */
#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/settings.h"

#define PREFIX "rdmux: "
#define LINE_BYTES 1024

/* Explanations may come in a burst of this many, and after that one in each interval. */
#define BURST 100
#define INTERVAL RDMUX_SECOND

RDMUX_PRINTF(1, 0) static void write_line(const char *format, va_list arguments)
{
	char line[LINE_BYTES] = PREFIX;
	size_t length = strlen(PREFIX);

	vsnprintf(line + length, sizeof(line) - length, format, arguments);
	/* Names that users and peers chose must not start a line or steer the terminal. */
	for (; line[length]; length++)
		if ((unsigned char)line[length] < ' ' || line[length] == '\x7f')
			line[length] = '?';
	line[length++] = '\n';
	while (syscall(SYS_write, STDERR_FILENO, line, length) < 0 && errno == EINTR)
		;
}

/* Each line adds an interval to a debt that time pays off. */
static bool rate_allows_line(void)
{
	static _Atomic uint64_t paid_off_at;
	uint64_t now = rdmux_now();
	uint64_t seen = atomic_load(&paid_off_at);
	uint64_t next;

	do {
		next = RDMUX_MAX(seen, now) + INTERVAL;
		if (next - now > BURST * INTERVAL)
			return false;
	} while (!atomic_compare_exchange_weak(&paid_off_at, &seen, next));
	return true;
}

static bool may_explain(bool probe)
{
	static atomic_bool dropping;
	const struct rdmux_settings *settings = rdmux_settings();

	if (settings ? settings->quiet || (probe && !settings->verbose) : probe)
		return false;
	if (rate_allows_line())
		return true;
	if (!atomic_exchange(&dropping, true))
		rdmux_complain("too many failures to explain them all; showing one a second");
	return false;
}

static void (*_Atomic listener)(const char *text);

void rdmux_log_tap(void (*tap)(const char *text))
{
	listener = tap;
}

RDMUX_PRINTF(2, 0) static void explain(bool probe, const char *format, va_list arguments)
{
	int saved_errno = errno;

	if (listener && !probe) {
		char text[LINE_BYTES];
		va_list copy;

		va_copy(copy, arguments);
		vsnprintf(text, sizeof(text), format, copy);
		va_end(copy);
		listener(text);
	}
	if (may_explain(probe)) {
		errno = saved_errno; /* for %m */
		write_line(format, arguments);
	}
	errno = saved_errno;
}

void rdmux_explain(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	explain(false, format, arguments);
	va_end(arguments);
}

void rdmux_explain_probe(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	explain(true, format, arguments);
	va_end(arguments);
}

void rdmux_complain(const char *format, ...)
{
	int saved_errno = errno;
	va_list arguments;

	va_start(arguments, format);
	write_line(format, arguments);
	va_end(arguments);
	errno = saved_errno;
}
