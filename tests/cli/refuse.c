/*
 * usage: refuse SYSTEM_CALL PROGRAM [ARG...]
 *
 * Runs a program in which one system call fails with EPERM, as under a container's seccomp profile.
 */
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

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

	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number_of(argv[1]), 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { .len = RDMUX_COUNT(filter), .filter = filter };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		err(1, "cannot install the filter");
	execvp(argv[2], argv + 2);
	err(127, "cannot run %s", argv[2]);
}
