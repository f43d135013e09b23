/* refuse.h: makes a system call fail, as a container's seccomp profile does. */
#ifndef RDMUX_TESTS_REFUSE_H
#define RDMUX_TESTS_REFUSE_H

#include <endian.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/ioctl.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "util/compiler.h"

static inline int install_filter(struct sock_filter *filter, unsigned short length)
{
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ length, filter });
}

/* From now on it gives @error, in this thread and all that it starts. Returns 0, or sets errno. */
static inline int fail_system_call(unsigned number, unsigned error)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	return install_filter(filter, RDMUX_COUNT(filter));
}

/* As on a kernel that does not know @request. Only its lower half is looked at. */
static inline int refuse_ioctl(uint32_t request)
{
	const unsigned lower_half = BYTE_ORDER == BIG_ENDIAN ? sizeof(uint32_t) : 0;
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, args[1]) + lower_half),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, request, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	return install_filter(filter, RDMUX_COUNT(filter));
}

/* From Linux 6.11's linux/fs.h. */
#define PROCMAP_QUERY_REQUEST _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104)

static inline int refuse_system_call(unsigned number)
{
	return fail_system_call(number, EPERM);
}

#endif
