/*
 * extents.h: which offsets of the page file are in use, and by how many shares.
 *
 * Pages that move together get a slot of offsets. An extent is a part of a slot whose pages all
 * have the same references. Extents are found by offset, never by address, because the program may
 * unmap an address and use it again. Adjacent extents of one slot form a range, which is what costs
 * mappings.
 */
#ifndef RDMUX_MEM_REMAP_EXTENTS_H
#define RDMUX_MEM_REMAP_EXTENTS_H

#include "mem/remap/file.h"

/* A range costs up to five mappings, of the 65,530 that Linux allows a process by default. */
#define RDMUX_SHARED_RANGES_MAX 8192

struct rdmux_extent {
	struct rdmux_span span; /* starts where the program had the pages when they moved */
	uint64_t slot_end;
	uintptr_t alias;     /* the engine's own mapping of it */
	uintptr_t parked;    /* the program's original mapping, emptied; or 0 */
	size_t parked_used;  /* while it moves back: the parked mapping is gone up to here */
	uint32_t references; /* 0 while it waits to move back */
	uint32_t beginnings; /* the references that begin with this extent */
	uint8_t advice;      /* enum rdmux_advice, of the original mapping */
	bool locked_by_us;
	bool vouched;  /* a guard is enough for the way back */
	bool lent;     /* there may be a hold on it */
	bool detached; /* the hold is that of the program's own, private mapping of it */
	bool stays;    /* a sweep's note */
};

struct rdmux_extents {
	size_t count, room, ranges;
	struct rdmux_extent *at; /* by offset, in a mapping of their own */
};

/* If @mapping is of the page file: does it show the extent's offsets where the program had them? */
static inline bool rdmux_extent_is_in_place(const struct rdmux_extent *extent,
					    const struct rdmux_mapping *mapping)
{
	return mapping->start - mapping->file_offset ==
	       extent->span.start - extent->span.file_offset;
}

void rdmux_extent_drop_parked(struct rdmux_extent *extent);

/* The index of the first extent that ends after @offset, or the count. */
size_t rdmux_extents_find(const struct rdmux_extents *extents, uint64_t offset);
bool rdmux_extents_cover(const struct rdmux_extents *extents, uint64_t offset, uint64_t length);

/* The end of the offsets that belong to an extent or that it can have grown into. */
uint64_t rdmux_extents_reach(const struct rdmux_extents *extents, size_t index);

/* Would removing it cut a range in two? */
bool rdmux_extents_is_inner(const struct rdmux_extents *extents, size_t index);

/* Gives @extent the lowest free slot that ends within @limit, or returns -EFBIG. */
int rdmux_extents_place(const struct rdmux_extents *extents, struct rdmux_extent *extent,
			uint64_t limit);

/* Makes room for @more. An insertion takes one, and a reference two. */
int rdmux_extents_reserve(struct rdmux_extents *extents, size_t more);
void rdmux_extents_insert(struct rdmux_extents *extents, const struct rdmux_extent *extent);
void rdmux_extents_remove(struct rdmux_extents *extents, size_t index);
/* If it @extends a reference that ends at @offset, the two are one from now on. */
void rdmux_extents_reference(struct rdmux_extents *extents, uint64_t offset, uint64_t length,
			     bool extends);
void rdmux_extents_unreference(struct rdmux_extents *extents, uint64_t offset, uint64_t length,
			       bool lent);

#endif
