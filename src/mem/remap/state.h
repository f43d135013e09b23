/*
 * state.h: all that page sharing remembers, and the steps that work on the whole of it.
 *
 * Ownership: it has a mapping of its own, so it is never in pages that move and never missing in a
 *            child. Its records are on the heap, and are not touched during a move.
 * Threading: hold the share lock.
 */
#ifndef RDMUX_MEM_REMAP_STATE_H
#define RDMUX_MEM_REMAP_STATE_H

#include "mem/remap/extents.h"
#include "mem/remap/hazards.h"
#include "mem/remap/stack.h"
#include "mem/remap/throttle.h"
#include "util/list.h"

struct rdmux_share_state {
	struct rdmux_side_stack stack;
	struct rdmux_page_file file;
	struct rdmux_list records;
	size_t alias_runs; /* of the records that own an alias */
	bool allocator_is_glibc;
	struct rdmux_fork_copy *fork_copies;
	struct rdmux_throttle throttle;
	struct rdmux_extents extents;

	/* undo.c's. */
	bool extents_waiting;  /* some have no reference, but could not go yet */
	unsigned held_answers; /* since the last sweep began */
	size_t sweep_start;
	uint64_t next_sweep;
};

/* NULL until the engine has started. */
extern struct rdmux_share_state *rdmux_sharing;

struct rdmux_share_request {
	uintptr_t start;
	size_t length;
	enum rdmux_share_policy policy;
	const char *why; /* after a failure */
	struct rdmux_share_record *record;

	/* What the survey finds. These start as zeros. */
	size_t mapping_count, private_count;
	uint64_t private_bytes;
	struct rdmux_hazards hazards; /* assessed only if there are private bytes */
};

/* The rest runs on the side stack, through rdmux_stack_call_aside. */

/* Decides whether a request can be met, and moves nothing. Returns 0 or -errno. */
int rdmux_share_survey(void *request);

/* Moves back and frees a share's unreferenced extents, if that is quickly seen to. */
int rdmux_share_undo(void *share);

/*
 * Goes through all of the process's mappings for the extents that wait, and sets next_sweep so that
 * this takes a small part of the time. If the bool at @free_only is set, which allows the engine
 * lock to be held, it only frees those that are no longer mapped.
 */
int rdmux_share_sweep(void *free_only);

#endif
