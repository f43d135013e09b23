/*
 * undo.c: gives the program private pages again.
 *
 * The program may have unmapped, replaced or moved any part of an extent. So only addresses that
 * still show the extent's offsets of the page file are touched, and an extent that is not where it
 * was is freed only once a sweep has found it nowhere else.
 */
#include "mem/remap/move.h"
#include "mem/remap/state.h"
#include "util/clock.h"
#include "util/system.h"

/* The kernel goes through all holds for each question, so a sweep takes only so many yeses. */
#define MOST_HELD_ANSWERS 32
/* The time until the next sweep, in multiples of what the last one took. */
#define SWEEP_SPACING 20

struct undo {
	bool free_only, assessed;
	struct rdmux_hazards hazards; /* assessed when they are first needed */
	uint64_t time_moving;
};

static bool may_be_held(struct rdmux_extent *extent)
{
	if (extent->lent && rdmux_sharing->held_answers < MOST_HELD_ANSWERS) {
		extent->lent =
			rdmux_page_file_is_held(rdmux_sharing->file.descriptor,
						extent->span.file_offset, extent->span.length);
		rdmux_sharing->held_answers += extent->lent;
	}
	return extent->lent;
}

/* Is the extent free to go, once the program has no mapping of it? */
static bool is_free(size_t index)
{
	struct rdmux_extents *extents = &rdmux_sharing->extents;

	return !extents->at[index].references && !may_be_held(&extents->at[index]) &&
	       (extents->ranges < RDMUX_SHARED_RANGES_MAX ||
		!rdmux_extents_is_inner(extents, index));
}

/* Nobody expects pages to move back, so no store and no system call may be at risk. */
static bool may_move(struct undo *undo, const struct rdmux_extent *extent)
{
	if (undo->free_only)
		return false;
	if (!undo->assessed)
		undo->hazards = rdmux_hazards_assess();
	undo->assessed = true;
	return !undo->hazards.pinned &&
	       (!undo->hazards.threads ||
		(extent->vouched && undo->hazards.guard == RDMUX_GUARD_FULL));
}

static bool is_programs(const struct rdmux_mapping *mapping)
{
	return rdmux_page_file_backs(&rdmux_sharing->file, mapping) && mapping->file_offset;
}

/* The part of @mapping that shows the extent's offsets to the program. Its length may be 0. */
static struct rdmux_span part_with_extent(size_t index, const struct rdmux_mapping *mapping)
{
	const struct rdmux_extent *extent = &rdmux_sharing->extents.at[index];
	uint64_t first = RDMUX_MAX(mapping->file_offset, extent->span.file_offset);
	uint64_t end = RDMUX_MIN(mapping->file_offset + (mapping->end - mapping->start),
				 rdmux_extents_reach(&rdmux_sharing->extents, index));
	uintptr_t shift = mapping->start - mapping->file_offset;

	if (!is_programs(mapping) || first >= end ||
	    shift == extent->alias - extent->span.file_offset)
		return (struct rdmux_span){ 0 };
	return (struct rdmux_span){ shift + first, end - first, first };
}

/*
 * Takes the part of the parked mapping that came from @span, if there is one. What lies before it
 * is dropped: the program has unmapped or moved those pages.
 */
static uintptr_t take_parked(struct rdmux_extent *extent, struct rdmux_span span)
{
	size_t skip = span.file_offset - extent->span.file_offset;

	if (!extent->parked || span.start != extent->span.start + skip ||
	    skip < extent->parked_used || skip + span.length > extent->span.length)
		return 0;
	rdmux_system_unmap(extent->parked + extent->parked_used, skip - extent->parked_used);
	extent->parked_used = skip + span.length;
	return extent->parked + skip;
}

/* Moves @span, a part of @mapping, back. */
static bool restore(struct undo *undo, struct rdmux_extent *extent,
		    const struct rdmux_mapping *mapping, struct rdmux_span span)
{
	if (!may_move(undo, extent))
		return false;

	uint64_t began = rdmux_now();
	int err = rdmux_move_out((struct rdmux_move){
		.file = rdmux_sharing->file.descriptor,
		.span = span,
		.parked = take_parked(extent, span),
		.protection = mapping->protection,
		.freeze = rdmux_hazards_call_for_guard(&undo->hazards, mapping, span),
		.lock = extent->locked_by_us,
	});

	undo->time_moving += rdmux_now() - began;
	return !err;
}

/* True if all of the extent was where it had been, and has moved back. */
static bool restore_in_place(struct undo *undo, size_t index)
{
	struct rdmux_extent *extent = &rdmux_sharing->extents.at[index];
	RDMUX_WALK(walk, extent->span.start, extent->span.start + extent->span.length);
	struct rdmux_mapping mapping;

	while (walk.position < walk.end) {
		if (rdmux_mappings_adjacent(&walk, &mapping) <= 0 ||
		    !rdmux_extent_is_in_place(extent, &mapping))
			return false;

		struct rdmux_span span = part_with_extent(index, &mapping);

		if (!span.length || !restore(undo, extent, &mapping, span))
			return false;
	}
	return true;
}

static void conclude(size_t index, bool gone)
{
	struct rdmux_extent *extent = &rdmux_sharing->extents.at[index];
	struct rdmux_span span = extent->span;

	if (gone || extent->parked_used)
		rdmux_extent_drop_parked(extent);
	if (!gone) {
		rdmux_sharing->extents_waiting |= !extent->references;
		return;
	}
	rdmux_system_unmap(extent->alias, span.length);
	rdmux_page_file_discard(rdmux_sharing->file.descriptor, span.file_offset,
				rdmux_extents_reach(&rdmux_sharing->extents, index) -
					span.file_offset);
	rdmux_extents_remove(&rdmux_sharing->extents, index);
}

int rdmux_share_undo(void *argument)
{
	const struct rdmux_share *share = argument;

	for (const struct rdmux_share_run *run = share->runs; run < share->runs + share->run_count;
	     run++) {
		struct undo undo = { 0 };
		size_t first = rdmux_extents_find(&rdmux_sharing->extents, run->file_offset);
		size_t end =
			rdmux_extents_find(&rdmux_sharing->extents, run->file_offset + run->length);

		for (size_t i = end; i-- > first;)
			conclude(i, is_free(i) && restore_in_place(&undo, i));
	}
	return 0;
}

/* The questions about holds go on where the last sweep ran out of them. */
static bool find_free_extents(void)
{
	size_t count = rdmux_sharing->extents.count, start = rdmux_sharing->sweep_start;
	bool found = false;

	rdmux_sharing->held_answers = 0;
	for (size_t i = 0; i < count; i++) {
		size_t index = (start + i) % count;

		if (rdmux_sharing->held_answers < MOST_HELD_ANSWERS)
			rdmux_sharing->sweep_start = index + 1;
		rdmux_sharing->extents.at[index].stays = !is_free(index);
		found |= !rdmux_sharing->extents.at[index].stays;
	}
	rdmux_sharing->held_answers = 0;
	return found;
}

static void sweep_mapping(struct undo *undo, const struct rdmux_mapping *mapping)
{
	struct rdmux_extents *extents = &rdmux_sharing->extents;
	uint64_t end = mapping->file_offset + (mapping->end - mapping->start);
	size_t index = rdmux_extents_find(extents, mapping->file_offset);

	/* The extent before may have grown this far. */
	for (index -= index > 0;
	     index < extents->count && extents->at[index].span.file_offset < end; index++) {
		struct rdmux_extent *extent = &extents->at[index];
		struct rdmux_span span = part_with_extent(index, mapping);

		if (!extent->stays && span.length)
			extent->stays = !restore(undo, extent, mapping, span);
	}
}

static int sweep_mappings(struct undo *undo)
{
	RDMUX_WALK(walk, 0, UINTPTR_MAX);
	struct rdmux_mapping mapping;
	int err;

	while ((err = rdmux_mappings_next(&walk, &mapping)) > 0)
		if (is_programs(&mapping))
			sweep_mapping(undo, &mapping);
	return err;
}

int rdmux_share_sweep(void *free_only)
{
	struct undo undo = { .free_only = *(bool *)free_only };
	uint64_t began = rdmux_now();
	bool complete = find_free_extents() && !sweep_mappings(&undo);
	uint64_t searching = rdmux_now() - began - undo.time_moving;

	rdmux_sharing->extents_waiting = false;
	for (size_t i = rdmux_sharing->extents.count; i-- > 0;)
		conclude(i, complete && !rdmux_sharing->extents.at[i].stays);
	rdmux_sharing->next_sweep = rdmux_now() + SWEEP_SPACING * searching;
	return 0;
}
