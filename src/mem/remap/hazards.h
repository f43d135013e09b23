/* hazards.h: what else in this process could write to pages while they move, or misuse them. */
#ifndef RDMUX_MEM_REMAP_HAZARDS_H
#define RDMUX_MEM_REMAP_HAZARDS_H

#include "mem/remap/file.h"
#include "mem/share.h"

struct rdmux_hazards {
	bool threads; /* there are more than the caller and the engine's progress thread */
	bool pinned;
	enum rdmux_share_guard guard; /* none is looked for without threads */
};

struct rdmux_hazards rdmux_hazards_assess(void);

/* Whether @span, a part of the uncut @mapping, looks like any thread's stack. */
bool rdmux_hazards_is_stack(const struct rdmux_hazards *hazards,
			    const struct rdmux_mapping *mapping, struct rdmux_span span);

/* Whether freezing @span, a part of the uncut @mapping, is of use and does no harm. */
bool rdmux_hazards_call_for_guard(const struct rdmux_hazards *hazards,
				  const struct rdmux_mapping *mapping, struct rdmux_span span);

/* False if the allocator may count on MADV_DONTNEED to clear pages. */
bool rdmux_hazards_allocator_is_glibc(void);

#endif
