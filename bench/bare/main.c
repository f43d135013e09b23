/* usage: bare MEASUREMENT SIZE COUNT CORE PEER_CORE. Prints the seconds for one transfer. */
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "bare.h"
#include "util/clock.h"

static uint64_t peer_core;

static void pin(uint64_t core)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(core, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(1, "cannot run on core %ju", (uintmax_t)core);
}

void bare_go_to_peer_core(void)
{
	pin(peer_core);
}

bool bare_fork_peer(void)
{
	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	if (child)
		return false;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	bare_go_to_peer_core();
	return true;
}

void *bare_map(size_t size, int sharing)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "cannot map %zu bytes", size);
	return memset(memory, 0, size);
}

double bare_seconds_since(uint64_t start)
{
	return (double)(rdmux_now() - start) / RDMUX_SECOND;
}

static uint64_t parse_number(const char *text, uint64_t least)
{
	char *end;
	uint64_t number = strtoull(text, &end, 10);

	if (end == text || *end || number < least)
		errx(2, "%s is not a number of at least %ju", text, (uintmax_t)least);
	return number;
}

int main(int argc, char **argv)
{
	if (argc != 6)
		errx(2, "usage: bare MEASUREMENT SIZE COUNT CORE PEER_CORE");

	struct bare_job job = { parse_number(argv[2], 1), parse_number(argv[3], 1) };

	pin(parse_number(argv[4], 0));
	peer_core = parse_number(argv[5], 0);
	for (const struct bare_measurement *entry = bare_measurements; entry->name; entry++) {
		if (!strcmp(entry->name, argv[1])) {
			printf("%.6g\n", entry->measure(job));
			return 0;
		}
	}
	errx(2, "there is no measurement %s", argv[1]);
}
