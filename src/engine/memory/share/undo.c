/*
 * undo.c: gives the program private pages again.
 *
 * The program may have unmapped, replaced or moved any part of a piece. So only addresses that
 * still show the piece's offsets of the page file are touched.
 */
#include "engine/memory/share/move.h"
#include "engine/memory/share/state.h"
#include "engine/memory/share/system.h"

struct undo {
	const struct rdmux_page_file *file;
	const struct rdmux_hazards *hazards;
	struct rdmux_piece *piece;
	uint64_t reach;
	size_t restored;    /* bytes */
	size_t parked_used; /* the parked mapping is gone up to here */
};

/* Cuts @mapping down to the piece's offsets. False if it shows none of them to the program. */
static bool cut_to_piece(const struct undo *undo, struct rdmux_mapping *mapping)
{
	uint64_t first = RDMUX_MAX(mapping->file_offset, undo->piece->span.file_offset);
	uint64_t end =
		RDMUX_MIN(mapping->file_offset + (mapping->end - mapping->start), undo->reach);

	if (!rdmux_page_file_backs(undo->file, mapping) || !mapping->file_offset || first >= end)
		return false;
	rdmux_mapping_cut(mapping, mapping->start + (first - mapping->file_offset),
			  mapping->start + (end - mapping->file_offset));
	return true;
}

/* Drops the parked mapping up to @end. What was moved out of it may be someone else's by now. */
static void drop_parked(struct undo *undo, size_t end)
{
	if (undo->piece->parked)
		rdmux_system_unmap(undo->piece->parked + undo->parked_used,
				   end - undo->parked_used);
	undo->parked_used = end;
}

/* The part of the parked mapping that came from @span, or 0. */
static uintptr_t take_parked(struct undo *undo, struct rdmux_span span)
{
	const struct rdmux_piece *piece = undo->piece;
	size_t skip = span.file_offset - piece->span.file_offset;

	if (!piece->parked || span.start != piece->span.start + skip || skip < undo->parked_used ||
	    skip + span.length > piece->span.length)
		return 0;
	drop_parked(undo, skip);
	undo->parked_used += span.length;
	return piece->parked + skip;
}

static int restore(struct undo *undo, const struct rdmux_mapping *mapping)
{
	struct rdmux_mapping part = *mapping;

	if (!cut_to_piece(undo, &part))
		return 0;
	/* The kernel would go on writing to the file's pages, and no guard can stop it. */
	if (undo->hazards->pinned)
		return -EBUSY;

	struct rdmux_span span = rdmux_span_of(&part);
	struct rdmux_move move = {
		.file = undo->file->descriptor,
		.span = span,
		.protection = part.protection,
		.freeze = rdmux_hazards_call_for_guard(undo->hazards, mapping, span),
		.lock = undo->piece->locked_by_us,
	};

	undo->restored += span.length;
	return rdmux_move_out(move, take_parked(undo, span));
}

static int restore_between(struct undo *undo, uintptr_t start, uintptr_t end)
{
	struct rdmux_mappings walk;
	struct rdmux_mapping mapping;
	int err = rdmux_mappings_open(&walk, start, end);

	while (!err && (err = rdmux_mappings_next(&walk, &mapping)) > 0)
		err = restore(undo, &mapping);
	rdmux_mappings_close(&walk);
	return err;
}

/* True if the piece is gone. */
static bool undo_piece(struct rdmux_share_state *state, size_t index,
		       const struct rdmux_hazards *hazards)
{
	struct undo undo = { .file = &state->file,
			     .hazards = hazards,
			     .piece = &state->pieces.at[index],
			     .reach = rdmux_pieces_reach(&state->pieces, index) };
	struct rdmux_span span = undo.piece->span;

	if (rdmux_page_file_is_held(state->file.descriptor, span.file_offset, span.length))
		return false;

	int err = restore_between(&undo, span.start, span.start + span.length);

	/* The rest was probably unmapped; but if realloc moved it, discarding would wipe it. */
	if (!err && undo.restored < span.length)
		err = restore_between(&undo, 0, UINTPTR_MAX);
	if (!err || undo.parked_used) {
		drop_parked(&undo, span.length);
		undo.piece->parked = 0;
	}
	if (err)
		return false;
	rdmux_page_file_discard(state->file.descriptor, span.file_offset,
				undo.reach - span.file_offset);
	rdmux_pieces_remove(&state->pieces, index);
	return true;
}

void rdmux_share_undo(struct rdmux_share_state *state, uintptr_t frame)
{
	struct rdmux_hazards hazards = { 0 };

	state->pieces_waiting = false;
	for (size_t i = state->pieces.count; i-- > 0;) {
		if (state->pieces.at[i].references)
			continue;
		if (!hazards.frame)
			hazards = rdmux_hazards_assess(frame);
		if (!undo_piece(state, i, &hazards))
			state->pieces_waiting = true;
	}
}
