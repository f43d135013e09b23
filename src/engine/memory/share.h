/*
 * share.h: moves a program's own pages into the process's page file, which peers map.
 *
 * Ownership: a share is one reference to a range of whole pages. Shares may overlap; pages go
 *            back to private memory when the last one is released.
 * Threading: the caller serialises all calls, and keeps the engine and its peers away from the
 *            program's addresses while pages move.
 */
#ifndef RDMUX_ENGINE_MEMORY_SHARE_H
#define RDMUX_ENGINE_MEMORY_SHARE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/compiler.h"

/* How much risk the caller accepts. */
enum rdmux_share_policy {
	RDMUX_SHARE_IF_SAFE,    /* only where no byte can be lost, and it repays its cost */
	RDMUX_SHARE_IF_VOUCHED, /* also under a guard that covers user-mode stores only */
	RDMUX_SHARE_ALWAYS,     /* stack and static memory too, under the best guard or none */
};

/* Pages that are adjacent both in the program and in the page file. */
struct rdmux_share_run {
	uint64_t start; /* from the start of the share */
	uint64_t length;
	uint64_t file_offset;
};

struct rdmux_share {
	uint8_t *alias; /* the same pages, adjacent, whatever the program maps there later */
	size_t length;
	size_t run_count;
	const struct rdmux_share_run *runs; /* in order; together they cover the share */
};

/*
 * The page file, a memfd that cannot shrink, or -errno. The first call makes it. Low offsets are
 * used first, because a peer maps the file from its start to the highest offset it needs.
 * A mapping of it in this process must likewise start at offset 0, or be made from a hold: any
 * other is taken for pages that the program has moved, and is made private with them.
 */
int rdmux_share_file(void);

/* Tells the check for other threads that one of them is the engine's own. */
void rdmux_share_note_helper(bool running);

/*
 * A quick look that moves nothing and needs no peers held off: NULL if rdmux_share_acquire is
 * worth calling, else why not.
 */
const char *rdmux_share_obstacle(uint8_t *start, size_t length, enum rdmux_share_policy policy);

/*
 * Shares whole pages. On failure nothing has changed, and *why is a static text with the cause:
 * -EINVAL for a range that is not whole pages, -EFAULT for one that is not readable, -ENOTSUP for
 * the wrong kind of memory, -EBUSY if the policy forbids it now, -ENOSPC over the budget.
 */
int rdmux_share_acquire(uint8_t *start, size_t length, enum rdmux_share_policy policy,
			struct rdmux_share **share_out, const char **why);
void rdmux_share_release(struct rdmux_share *share);

/*
 * For a process that maps part of a page file, its own or a peer's, for longer than the share may
 * last. Returns a new descriptor of @file to map from, or -errno. While that descriptor or any
 * mapping made from it exists, the owner neither moves those pages back nor reuses their offsets.
 * Take the hold first, then check that the share still exists. Safe from any thread.
 */
RDMUX_API int rdmux_share_hold(int file, uint64_t file_offset, uint64_t length);

/* Whether any process has a hold on one of the share's pages. */
RDMUX_API bool rdmux_share_is_held(const struct rdmux_share *share);

/* Moves back the released pages whose holds have ended. Acquiring and releasing do this too. */
void rdmux_share_collect(void);

/*
 * The three steps of pthread_atfork. The child gets private copies of the pages and, on demand,
 * a page file of its own. The shares it inherited have no alias and can only be released.
 */
void rdmux_share_fork_prepare(void);
void rdmux_share_fork_parent(void);
void rdmux_share_fork_child(void);

/* What can keep other threads' stores from being lost while pages move. */
enum rdmux_share_guard {
	RDMUX_GUARD_NONE,
	RDMUX_GUARD_USER_MODE, /* userfaultfd, for faults in user mode only */
	RDMUX_GUARD_FULL,      /* userfaultfd, for system calls too */
};

RDMUX_API enum rdmux_share_guard rdmux_share_best_guard(void);

#endif
