/* hazards.h: what else in this process could write to pages while they move, or misuse them. */
#ifndef RDMUX_MEM_REMAP_HAZARDS_H
#define RDMUX_MEM_REMAP_HAZARDS_H

#include "mem/remap/file.h"
#include "mem/share.h"

struct rdmux_hazards {
	uintptr_t frame; /* the caller's newest, on its own stack */
	bool threads;    /* there are more than the caller and the engine's progress thread */
	bool pinned;
	enum rdmux_share_guard guard; /* none is looked for without threads */
};

struct rdmux_hazards rdmux_hazards_assess(uintptr_t frame);

/* Why the policy forbids moving any pages in now, or NULL. */
const char *rdmux_hazards_objection(const struct rdmux_hazards *hazards,
				    enum rdmux_share_policy policy);

/* Nobody expects pages to move back, so no store and no system call may be at risk. */
bool rdmux_hazards_allow_way_back(const struct rdmux_hazards *hazards, bool vouched);

/* Whether @span, a part of the uncut @mapping, looks like any thread's stack. */
bool rdmux_hazards_is_stack(const struct rdmux_hazards *hazards,
			    const struct rdmux_mapping *mapping, struct rdmux_span span);

/* Whether freezing @span, a part of the uncut @mapping, is of use and does no harm. */
bool rdmux_hazards_call_for_guard(const struct rdmux_hazards *hazards,
				  const struct rdmux_mapping *mapping, struct rdmux_span span);

/* False if the allocator may count on MADV_DONTNEED to clear pages. */
bool rdmux_hazards_allocator_is_glibc(void);

#endif
