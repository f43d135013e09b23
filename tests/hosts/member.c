/*
 * A process on the fabric, which scripts drive. It prints "SLOT HOST LID" once it has started,
 * then answers each line of its input with one line:
 *
 *	lid LID                 the host with that LID, or "none"
 *	bind SPACE FIRST LAST   the port, or an error's name
 *	unbind                  "done", having given up the latest name
 *	find HOST SPACE PORT    "SLOT HOST", or an error's name
 *	glance HOST SPACE PORT  the same, but gives up after a moment
 *	fork                    the ID of a child that sleeps
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/engine.h"
#include "engine/names/name.h"
#include "engine/progress/timer.h"
#include "util/clock.h"

static struct rdmux_name *latest;

static const char *word(void)
{
	const char *next = strtok(NULL, " \n");

	if (!next)
		abort();
	return next;
}

static unsigned long number(void)
{
	return strtoul(word(), NULL, 0);
}

static void show_lid(void)
{
	char text[INET6_ADDRSTRLEN];
	struct in6_addr host;

	puts(rdmux_host_from_lid(number(), &host) ? rdmux_host_text(&host, text) : "none");
}

static void bind_name(void)
{
	uint32_t space = number();
	uint16_t first = number(), last = number();

	rdmux_engine_lock();
	int err = rdmux_name_bind(space, first, last, &latest);

	if (err)
		puts(strerrorname_np(-err));
	else
		printf("%u\n", rdmux_name_port(latest));
	rdmux_engine_unlock();
}

static void unbind_name(void)
{
	rdmux_engine_lock();
	rdmux_name_unbind(latest);
	rdmux_engine_unlock();
	puts("done");
}

static void find(uint64_t timeout)
{
	const char *given = word();
	uint32_t space = number();
	char text[INET6_ADDRSTRLEN];
	struct rdmux_address holder;
	struct in6_addr host;

	snprintf(text, sizeof(text), "%s%s", strchr(given, ':') ? "" : "::ffff:", given);
	if (inet_pton(AF_INET6, text, &host) != 1)
		abort();

	int err = rdmux_name_resolve_wait(&host, space, number(), timeout, &holder);

	if (err)
		puts(strerrorname_np(-err));
	else
		printf("%u %s\n", holder.slot, rdmux_host_text(&holder.host, text));
}

static void fork_sleeper(void)
{
	pid_t child = fork();

	if (!child) {
		printf("%d\n", getpid());
		pause();
	}
}

int main(void)
{
	char line[256], text[INET6_ADDRSTRLEN];

	if (rdmux_engine_start())
		return EXIT_FAILURE;

	const struct rdmux_address *self = &rdmux_engine_identity()->address;

	setlinebuf(stdout);
	printf("%u %s %u\n", self->slot, rdmux_host_text(&self->host, text), rdmux_host_lid());
	while (fgets(line, sizeof(line), stdin)) {
		const char *command = strtok(line, " \n");

		if (!strcmp(command, "lid"))
			show_lid();
		else if (!strcmp(command, "bind"))
			bind_name();
		else if (!strcmp(command, "unbind"))
			unbind_name();
		else if (!strcmp(command, "find"))
			find(RDMUX_FOREVER);
		else if (!strcmp(command, "glance"))
			find(100 * RDMUX_MILLISECOND);
		else if (!strcmp(command, "fork"))
			fork_sleeper();
		else
			abort();
	}
	return EXIT_SUCCESS;
}
