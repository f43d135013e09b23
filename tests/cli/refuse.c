/*
 * usage: refuse SYSTEM_CALL PROGRAM [ARG...]
 *
 * Runs a program in which one system call fails with EPERM, as under a container's seccomp profile.
 * In place of a call, PROCMAP_QUERY has that ioctl fail, as before Linux 6.11.
 */
#include <err.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "refuse.h"
#include "util/compiler.h"

static const struct {
	const char *name;
	unsigned number;
} calls[] = {
	{ "memfd_create", SYS_memfd_create },
	{ "process_vm_readv", SYS_process_vm_readv },
	{ "process_vm_writev", SYS_process_vm_writev },
	{ "userfaultfd", SYS_userfaultfd },
};

static unsigned number_of(const char *name)
{
	for (size_t i = 0; i < RDMUX_COUNT(calls); i++)
		if (!strcmp(calls[i].name, name))
			return calls[i].number;
	errx(2, "unknown system call %s", name);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: refuse SYSTEM_CALL PROGRAM [ARG...]");

	if (strcmp(argv[1], "PROCMAP_QUERY") ? refuse_system_call(number_of(argv[1]))
					     : refuse_ioctl(PROCMAP_QUERY_REQUEST))
		err(1, "cannot install the filter");
	execvp(argv[2], argv + 2);
	err(127, "cannot run %s", argv[2]);
}
