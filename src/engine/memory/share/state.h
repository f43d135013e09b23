/*
 * state.h: all that page sharing remembers, and the steps that work on the whole of it.
 *
 * Ownership: it has a mapping of its own, as has each share, so it is never in pages that move and
 *            never missing in a child.
 */
#ifndef RDMUX_ENGINE_MEMORY_SHARE_STATE_H
#define RDMUX_ENGINE_MEMORY_SHARE_STATE_H

#include "engine/memory/share/hazards.h"
#include "engine/memory/share/payoff.h"
#include "engine/memory/share/pieces.h"
#include "engine/memory/share/stack.h"
#include "util/list.h"

struct rdmux_share_record {
	struct rdmux_share share;
	struct rdmux_list node; /* on no list if it was inherited through fork */
	size_t run_capacity;
	uint64_t moved; /* bytes whose move it has to repay */
	uint64_t began;
	struct rdmux_share_run runs[];
};

struct rdmux_share_state {
	struct rdmux_side_stack stack;
	struct rdmux_page_file file;
	struct rdmux_list records;
	size_t run_count; /* in all records */
	bool allocator_is_glibc;
	bool pieces_waiting; /* some have no reference, but could not move back yet */
	struct rdmux_fork_copy *fork_copies;
	struct rdmux_payoff payoff;
	struct rdmux_pieces pieces;
};

/* NULL until something has needed it. */
struct rdmux_share_state *rdmux_share_state(void);

struct rdmux_share_request {
	uintptr_t start;
	size_t length;
	enum rdmux_share_policy policy;
	uintptr_t frame;
};

struct rdmux_share_survey {
	size_t mapping_count;
	uint64_t private_bytes;
	struct rdmux_hazards hazards; /* assessed only if there are private bytes */
};

/* Decides whether a request can be met, changing nothing. Returns 0, or -errno and *why. */
int rdmux_share_survey(const struct rdmux_share_state *state,
		       const struct rdmux_share_request *request, struct rdmux_share_survey *survey,
		       const char **why);

/* Moves back and frees the pieces that have no reference and no hold. Call on the side stack. */
void rdmux_share_undo(struct rdmux_share_state *state, uintptr_t frame);

#endif
