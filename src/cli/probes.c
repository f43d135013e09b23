/* probes.c: the experiments behind `rdmux doctor`. None leaves anything behind or opens a port. */
#include "cli/probes.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/environment.h"
#include "mem/share.h"
#include "net/address.h"
#include "proto/status_page.h"
#include "util/settings.h"

/* Linux's defaults. rdmux is made to work within them. */
#define USUAL_DESCRIPTORS 1024
#define USUAL_MAPPINGS 65530

RDMUX_PRINTF(2, 3)
static struct cli_finding found(enum cli_verdict verdict, const char *format, ...)
{
	struct cli_finding finding = { .verdict = verdict };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(finding.text, sizeof(finding.text), format, arguments);
	va_end(arguments);
	return finding;
}

/* The number in a file under /proc/sys, or -1. */
static long read_kernel_setting(const char *path)
{
	FILE *file = fopen(path, "re");
	char text[32];

	if (!file)
		return -1;

	long value = fgets(text, sizeof(text), file) ? strtol(text, NULL, 10) : -1;

	fclose(file);
	return value;
}

static rlim_t limit_of(int resource)
{
	struct rlimit limit = { .rlim_cur = RLIM_INFINITY };

	getrlimit(resource, &limit);
	return limit.rlim_cur;
}

struct cli_finding cli_probe_libraries(void)
{
	for (const char *const *name = cli_preloads; *name; name++) {
		char *path = cli_library_path(*name);
		void *library = dlopen(path, RTLD_NOW);

		free(path);
		if (!library)
			return found(CLI_MISSING, "%s; build or install rdmux again", dlerror());
	}
	return found(CLI_WORKS, "the verbs libraries load");
}

/* Returns NULL, or the step that failed, with errno set. */
static const char *try_page_file(int file)
{
	size_t length = sizeof(struct rdmux_status_page); /* the largest that every process makes */

	if (limit_of(RLIMIT_FSIZE) < length) {
		errno = EFBIG; /* ftruncate would raise a signal as well */
		return "sizing a memfd";
	}
	if (ftruncate(file, (off_t)length))
		return "sizing a memfd";
	if (fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK))
		return "sealing a memfd";

	void *page = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

	if (page == MAP_FAILED)
		return "mapping a memfd";
	munmap(page, length);
	return NULL;
}

struct cli_finding cli_probe_shared_memory(void)
{
	int file = memfd_create("rdmux-doctor", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (file < 0)
		return found(CLI_MISSING, "memfd_create: %m; allow it in the seccomp profile");

	const char *failed = try_page_file(file);
	struct cli_finding finding =
		failed ? found(CLI_MISSING, "%s: %m", failed)
		       : found(CLI_WORKS, "messages on this host go through shared memory");

	close(file);
	return finding;
}

struct cli_finding cli_probe_page_guard(void)
{
	if (cli_probe_shared_memory().verdict == CLI_MISSING)
		return found(CLI_MISSING, "needs shared memory");

	switch (rdmux_share_best_guard()) {
	case RDMUX_GUARD_FULL:
		return found(CLI_WORKS, "with --direct map, peers map registered pages; "
					"userfaultfd guards other threads meanwhile");
	case RDMUX_GUARD_USER_MODE:
		return found(CLI_LIMITED, "with --direct map, peers map registered pages; "
					  "userfaultfd guards other threads' stores, but not their "
					  "system calls without vm.unprivileged_userfaultfd=1");
	default:
		return found(CLI_LIMITED,
			     "with --direct map, peers map the registered pages of single-threaded "
			     "programs; threaded "
			     "ones need userfaultfd with write protection, which the kernel or a "
			     "seccomp profile refuses");
	}
}

/* Writes to the other process and reads that back. Returns 0 or an errno value. */
static int try_cross_memory(pid_t target)
{
	static int word; /* at the same address in both */
	int written = 1, read_back = 0;
	struct iovec remote = { &word, sizeof(word) };

	if (process_vm_writev(target, &(struct iovec){ &written, sizeof(word) }, 1, &remote, 1, 0) <
		    0 ||
	    process_vm_readv(target, &(struct iovec){ &read_back, sizeof(word) }, 1, &remote, 1,
			     0) < 0)
		return errno;
	return read_back == written ? 0 : EIO;
}

/* Yama lets a parent reach its child, so only siblings show what two ranks of a job may do. */
static int try_cross_memory_between_children(void)
{
	int lifeline[2], status = 0;

	if (pipe2(lifeline, O_CLOEXEC))
		cli_fail(EXIT_FAILURE, "cannot make a pipe: %m");

	pid_t target = fork();

	if (!target) {
		close(lifeline[1]);
		_exit((int)read(lifeline[0], &status, 1));
	}

	pid_t initiator = target < 0 ? -1 : fork();

	if (initiator < 0)
		cli_fail(EXIT_FAILURE, "cannot start a process: %m");
	if (!initiator)
		_exit(try_cross_memory(target));
	waitpid(initiator, &status, 0);
	close(lifeline[0]);
	close(lifeline[1]);
	waitpid(target, NULL, 0);
	return WIFEXITED(status) ? WEXITSTATUS(status) : ENOSYS; /* seccomp may kill the caller */
}

struct cli_finding cli_probe_cross_memory(void)
{
	signal(SIGCHLD, SIG_DFL); /* if it came ignored, the children's status would be lost */

	int err = try_cross_memory_between_children();
	long yama = read_kernel_setting("/proc/sys/kernel/yama/ptrace_scope");

	if (!err)
		return found(CLI_WORKS,
			     "by default, the kernel copies writes and reads between processes");
	if (err == EPERM && yama > 0)
		return found(CLI_MISSING,
			     "process_vm_writev: %s, as kernel.yama.ptrace_scope is %ld; without "
			     "--direct map, writes and reads go by message",
			     strerror(err), yama);
	return found(CLI_MISSING,
		     "process_vm_writev: %s, most likely from a container's seccomp profile; "
		     "without --direct map, writes and reads go by message",
		     strerror(err));
}

struct cli_finding cli_probe_tcp(void)
{
	const char *listen = rdmux_settings()->listen;
	const char *wanted = listen ? listen : "127.0.0.1";
	const char *obstacle = rdmux_host_obstacle();

	if (obstacle)
		return found(CLI_MISSING, "%s: %s; see ip address", wanted, obstacle);
	return found(CLI_WORKS, "%s is up%s", wanted,
		     listen ? "" : "; add --listen to reach other hosts");
}

struct cli_finding cli_probe_cores(void)
{
	cpu_set_t allowed;
	long count = sched_getaffinity(0, sizeof(allowed), &allowed) ? sysconf(_SC_NPROCESSORS_ONLN)
								     : CPU_COUNT(&allowed);

	if (count < 2)
		return found(CLI_LIMITED, "1; processes that poll take turns, so latency is high");
	return found(CLI_WORKS, "%ld", count);
}

struct cli_finding cli_probe_descriptors(void)
{
	unsigned long long limit = limit_of(RLIMIT_NOFILE);

	if (limit < USUAL_DESCRIPTORS)
		return found(CLI_LIMITED, "%llu, and each peer needs some; raise ulimit -n", limit);
	return found(CLI_WORKS, "%llu", limit);
}

struct cli_finding cli_probe_sizes(void)
{
	unsigned long long file = limit_of(RLIMIT_FSIZE), space = limit_of(RLIMIT_AS);

	if (file != RLIM_INFINITY)
		return found(
			CLI_LIMITED,
			"files, and so shared memory, are limited to %llu KiB; raise ulimit -f",
			file / 1024);
	if (space != RLIM_INFINITY)
		return found(CLI_LIMITED,
			     "address space is limited to %llu KiB, peers' pages included; raise "
			     "ulimit -v",
			     space / 1024);
	return found(CLI_WORKS, "files and address space are unlimited");
}

struct cli_finding cli_probe_mappings(void)
{
	long limit = read_kernel_setting("/proc/sys/vm/max_map_count");

	if (limit < 0)
		return found(CLI_LIMITED, "cannot read /proc/sys/vm/max_map_count: %m");
	if (limit < USUAL_MAPPINGS)
		return found(CLI_LIMITED,
			     "%ld, and each shared region needs some; raise vm.max_map_count",
			     limit);
	return found(CLI_WORKS, "%ld", limit);
}
