/*
 * share.h: moves a program's own pages into the process's page file, which peers map.
 *
 * Ownership: a share is one reference to a range of whole pages. Shares may overlap. Pages go back
 *            to private memory once the last one is released and no store to them can be lost.
 * Threading: hold no lock, unless a call says otherwise. The calls take turns, and stop the
 *            engine's traffic only while a few MiB move.
 */
#ifndef RDMUX_MEM_SHARE_H
#define RDMUX_MEM_SHARE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/compiler.h"

/* Which pages may move, and when. "Vouched" is what the user says with --direct map. */
enum rdmux_share_policy {
	/* Any private memory, while the program has one thread. */
	RDMUX_SHARE_WINDOW,
	/* Any private memory, under the best guard or none. */
	RDMUX_SHARE_VOUCHED_WINDOW,
	/* Anonymous memory but stacks, under a guard if there are threads, and if it pays. */
	RDMUX_SHARE_VOUCHED_BUFFER,
};

/* Pages that are adjacent both in the program and in the page file. */
struct rdmux_share_run {
	uint64_t start; /* from the start of the share */
	uint64_t length;
	uint64_t file_offset;
};

struct rdmux_share {
	/* The same pages, adjacent, whatever the program maps there later. NULL over the budget. */
	uint8_t *alias;
	size_t length;
	size_t run_count;                   /* 0 once it has been inherited through fork */
	const struct rdmux_share_run *runs; /* in order; together they cover the share */
	bool lent;                          /* the owner sets this before anybody takes a hold */
};

/* For the engine's start. Makes the page file. */
int rdmux_share_start(void);

/*
 * Any lock may be held. The page file, a memfd that cannot shrink, or -1. Low offsets are used
 * first, because a peer maps the file from its start to the highest offset it needs.
 * A mapping of it in this process must likewise start at offset 0, or be made from a hold: any
 * other is taken for pages that the program has moved, and is made private with them.
 */
int rdmux_share_file(void);

/*
 * Shares whole pages. On failure *why is a static text with the cause: -EINVAL for a range that is
 * not whole pages, -EFAULT for one that is not readable, -ENOTSUP for the wrong kind of memory,
 * -EBUSY if the policy forbids it now, -ENOSPC over the budget.
 */
int rdmux_share_acquire(uint8_t *start, size_t length, enum rdmux_share_policy policy,
			struct rdmux_share **share_out, const char **why);
void rdmux_share_release(struct rdmux_share *share);

/*
 * For a process that maps part of a page file, its own or a peer's, for longer than the share may
 * last. Returns a new descriptor of @file to map from, or -errno. While that descriptor or any
 * mapping made from it exists, the owner neither moves those pages back nor reuses their offsets.
 * Take the hold first, then check that the share still exists. Any lock may be held.
 */
RDMUX_API int rdmux_share_hold(int file, uint64_t file_offset, uint64_t length);

/* Whether any process has a hold on one of the share's pages. */
RDMUX_API bool rdmux_share_is_held(const struct rdmux_share *share);

/*
 * Moves back or frees the released pages that had to wait. Acquiring and releasing do this too,
 * now and then.
 */
void rdmux_share_collect(void);

/* No other call runs between these. This lock comes before the engine's. */
void rdmux_share_lock(void);
void rdmux_share_unlock(void);

/*
 * Hold both locks for the rest. These are the three steps of pthread_atfork. The child gets private
 * copies of the pages, and then forgets.
 */
void rdmux_share_fork_prepare(void);
void rdmux_share_fork_parent(void);
void rdmux_share_fork_child(void);

/* Gives up the page file. The shares that exist can only be released. */
void rdmux_share_forget(void);

/* What can keep other threads' stores from being lost while pages move. */
enum rdmux_share_guard {
	RDMUX_GUARD_NONE,
	RDMUX_GUARD_USER_MODE, /* userfaultfd, for faults in user mode only */
	RDMUX_GUARD_FULL,      /* userfaultfd, for system calls too */
};

RDMUX_API enum rdmux_share_guard rdmux_share_best_guard(void);

#endif
