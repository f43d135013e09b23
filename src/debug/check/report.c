/* report.c: prints each mistake once, and has the process end with a status that says so. */
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "debug/check.h"
#include "util/hash.h"
#include "util/lock.h"
#include "util/log.h"
#include "util/settings.h"

#define MOST_REPORTS 100
#define TEXT_BYTES 512

static struct rdmux_lock lock; /* keeps a report's lines together */
static uint32_t printed[MOST_REPORTS];
static atomic_uint printed_count;

/* A child answers for its own mistakes only. */
static void forget_reports(void)
{
	printed_count = 0;
}

static void enable(void)
{
	struct rdmux_call first;

	/* The first trace loads the unwinder, which must not happen under our locks. */
	rdmux_call_capture(&first, NULL);
	pthread_atfork(NULL, NULL, forget_reports);
	rdmux_hook_enable(RDMUX_HOOK_CHECK);
}

void rdmux_check_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (rdmux_settings()->check)
		pthread_once(&once, enable);
}

static uint32_t hash_call(uint32_t hash, const struct rdmux_call *call)
{
	return call ? rdmux_hash(hash, call->frames, call->depth * sizeof(*call->frames)) : hash;
}

static bool is_new(uint32_t identity)
{
	for (unsigned i = 0; i < printed_count; i++)
		if (printed[i] == identity)
			return false;
	if (printed_count == MOST_REPORTS)
		return false;
	printed[printed_count++] = identity;
	return true;
}

void rdmux_check_report(const struct rdmux_call *call, const struct rdmux_call *related,
			const char *format, ...)
{
	uint32_t kind = rdmux_hash(RDMUX_HASH_START, &format, sizeof(format));
	rdmux_keep_errno();
	int cancellation;
	char text[TEXT_BYTES];
	struct rdmux_call here;
	va_list arguments;

	if (call && !call->depth) {
		rdmux_call_capture(&here, call->name);
		call = &here;
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	rdmux_lock(&lock);
	if (is_new(hash_call(hash_call(kind, call), related))) {
		va_start(arguments, format);
		vsnprintf(text, sizeof(text), format, arguments);
		va_end(arguments);
		rdmux_complain("check: %s", text);
		if (call)
			rdmux_call_print(call);
		if (related)
			rdmux_call_print(related);
	}
	rdmux_unlock(&lock);
	pthread_setcancelstate(cancellation, NULL);
}

/* A library may not exit, but this process is exiting, and only its status is left to decide. */
static void conclude(int status, void *unused)
{
	unsigned count = printed_count;

	rdmux_objects_list();
	if (!count)
		return;
	rdmux_complain("check: %s made %u%s mistake%s", program_invocation_short_name, count,
		       count == MOST_REPORTS ? " or more" : "", count == 1 ? "" : "s");
	if (status % 256 == 0) {
		fflush(NULL);
		_exit(RDMUX_CHECK_STATUS);
	}
}

/* A handler that is added now runs after every destructor, and is told the status. */
static __attribute__((destructor)) void at_exit(void)
{
	if (rdmux_checking() || rdmux_objects_remain())
		on_exit(conclude, NULL);
}
