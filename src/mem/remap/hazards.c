#include "mem/remap/hazards.h"

#include <dlfcn.h>
#include <linux/capability.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mem/remap/stack.h"
#include "runtime/threads.h"
#include "util/system.h"

/* The number after @name, or -1. */
static long field(const char *text, const char *name, int base)
{
	const char *line = strstr(text, name);

	return line ? strtol(line + strlen(name), NULL, base) : -1;
}

static bool is_ring_with_buffers(int folder, const char *descriptor, void *unused)
{
	static const char ring[] = "anon_inode:[io_uring]";
	char text[4096];
	char path[64];
	long length = syscall(SYS_readlinkat, folder, descriptor, text, sizeof(ring));

	if (length != sizeof(ring) - 1 || memcmp(text, ring, sizeof(ring) - 1))
		return false;
	(void)snprintf(path, sizeof(path), "/proc/thread-self/fdinfo/%.16s", descriptor);
	rdmux_system_read_text(path, text, sizeof(text));
	return field(text, "\nUserBufs:", 10) != 0;
}

static bool has_ring_with_buffers(void)
{
	RDMUX_SCOPED int folder = rdmux_system_open("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY);

	return rdmux_system_search(folder, is_ring_with_buffers, NULL);
}

/* Enters a ring with nothing to do. A thread that has never had one gets EINVAL. */
static bool thread_uses_io_uring(void)
{
	return syscall(SYS_io_uring_enter, 0L, 0L, 0L, (long)IORING_ENTER_REGISTERED_RING, NULL,
		       0L) != -1 ||
	       errno == EBADF;
}

static bool has_pinned_pages(void)
{
	char status[8192];

	/* What cannot be read counts as pinned. */
	rdmux_system_read_text("/proc/thread-self/status", status, sizeof(status));

	/* Some kernels leave io_uring's buffers out of VmPin if the process has no limit. */
	bool unaccounted = field(status, "\nCapPrm:", 16) & (1L << CAP_IPC_LOCK);

	return field(status, "\nVmPin:", 10) != 0 ||
	       (unaccounted && thread_uses_io_uring() && has_ring_with_buffers());
}

struct rdmux_hazards rdmux_hazards_assess(void)
{
	struct rdmux_hazards hazards = {
		.threads = rdmux_threads_exceed(1),
		.pinned = has_pinned_pages(),
	};

	if (hazards.threads)
		hazards.guard = rdmux_share_best_guard();
	return hazards;
}

bool rdmux_hazards_is_stack(const struct rdmux_hazards *hazards,
			    const struct rdmux_mapping *mapping, struct rdmux_span span)
{
	return rdmux_stack_is_live(span, 0) || rdmux_stack_is_main(mapping) ||
	       (hazards->threads && rdmux_stack_has_guard_page(mapping));
}

bool rdmux_hazards_call_for_guard(const struct rdmux_hazards *hazards,
				  const struct rdmux_mapping *mapping, struct rdmux_span span)
{
	if (hazards->guard == RDMUX_GUARD_NONE || rdmux_stack_holds_thread_data(span))
		return false;
	/* The kernel kills a process when it cannot write a thread's signal frame or rseq area. */
	return hazards->guard == RDMUX_GUARD_FULL || rdmux_stack_is_live(span, 0) ||
	       !rdmux_hazards_is_stack(hazards, mapping, span);
}

static const void *library_of(const char *symbol)
{
	Dl_info found;

	return dladdr(dlsym(RTLD_DEFAULT, symbol), &found) ? found.dli_fbase : NULL;
}

bool rdmux_hazards_allocator_is_glibc(void)
{
	const void *glibc = library_of("gnu_get_libc_version");

	return glibc && glibc == library_of("malloc");
}
