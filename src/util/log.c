/*
 * log.c: lines on stderr.
 *
 * Threading: no lock but the tap's, no allocation and no cancellation point, so a caller
 *            may hold any other lock.
 */
#include "util/log.h"

#include <stdarg.h>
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

static void write_line(char *line)
{
	size_t length = 0;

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
		write_line((char[]){
			PREFIX "too many failures to explain them all; showing one a second" });
	return false;
}

static void (*_Atomic listener)(const char *text);

void rdmux_log_tap(void (*tap)(const char *text))
{
	listener = tap;
}

void rdmux_log(enum rdmux_log_kind kind, const char *format, ...)
{
	char line[LINE_BYTES] = PREFIX;
	va_list arguments;

	rdmux_keep_errno();
	va_start(arguments, format);
	vsnprintf(line + strlen(PREFIX), sizeof(line) - strlen(PREFIX), format, arguments);
	va_end(arguments);
	if (listener && kind == RDMUX_LOG_EXPLANATION)
		listener(line + strlen(PREFIX));
	if (kind == RDMUX_LOG_COMPLAINT || may_explain(kind == RDMUX_LOG_PROBE))
		write_line(line);
}
