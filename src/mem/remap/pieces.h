/*
 * pieces.h: which offsets of the page file are in use, and by how many shares.
 *
 * Pages that move together get a slot of offsets. A piece is a part of a slot whose pages all have
 * the same references. Pieces are found by offset, never by address, because the program may unmap
 * an address and use it again. Adjacent pieces of one slot form an extent, which is what costs
 * mappings.
 */
#ifndef RDMUX_MEM_REMAP_PIECES_H
#define RDMUX_MEM_REMAP_PIECES_H

#include "mem/remap/file.h"

/* An extent costs up to five mappings, of the 65,530 that Linux allows a process by default. */
#define RDMUX_EXTENTS_MAX 8192

struct rdmux_piece {
	struct rdmux_span span; /* starts where the program had the pages when they moved */
	uint64_t slot_end;
	uintptr_t alias;     /* the engine's own mapping of it */
	uintptr_t parked;    /* the program's original mapping, emptied; or 0 */
	size_t parked_used;  /* while it moves back: the parked mapping is gone up to here */
	uint32_t references; /* 0 while it waits to move back */
	uint32_t beginnings; /* the references that begin with this piece */
	uint8_t advice;      /* enum rdmux_advice, of the original mapping */
	bool locked_by_us;
	bool vouched;  /* a guard is enough for the way back */
	bool lent;     /* there may be a hold on it */
	bool detached; /* the hold is that of the program's own, private mapping of it */
	bool stays;    /* a sweep's note */
};

struct rdmux_pieces {
	size_t count, room, extents;
	struct rdmux_piece *at; /* by offset, in a mapping of their own */
};

/* If @mapping is of the page file: does it show the piece's offsets where the program had them? */
static inline bool rdmux_piece_is_in_place(const struct rdmux_piece *piece,
					   const struct rdmux_mapping *mapping)
{
	return mapping->start - mapping->file_offset == piece->span.start - piece->span.file_offset;
}

void rdmux_piece_drop_parked(struct rdmux_piece *piece);

/* The index of the first piece that ends after @offset, or the count. */
size_t rdmux_pieces_find(const struct rdmux_pieces *pieces, uint64_t offset);
bool rdmux_pieces_cover(const struct rdmux_pieces *pieces, uint64_t offset, uint64_t length);

/* The end of the offsets that belong to a piece or that it can have grown into. */
uint64_t rdmux_pieces_reach(const struct rdmux_pieces *pieces, size_t index);

/* Would removing it cut an extent in two? */
bool rdmux_pieces_is_inner(const struct rdmux_pieces *pieces, size_t index);

/* Gives @piece the lowest free slot that ends within @limit, or returns -EFBIG. */
int rdmux_pieces_place(const struct rdmux_pieces *pieces, struct rdmux_piece *piece,
		       uint64_t limit);

/* Makes room for @more. An insertion takes one, and a reference two. */
int rdmux_pieces_reserve(struct rdmux_pieces *pieces, size_t more);
void rdmux_pieces_insert(struct rdmux_pieces *pieces, const struct rdmux_piece *piece);
void rdmux_pieces_remove(struct rdmux_pieces *pieces, size_t index);
/* If it @extends a reference that ends at @offset, the two are one from now on. */
void rdmux_pieces_reference(struct rdmux_pieces *pieces, uint64_t offset, uint64_t length,
			    bool extends);
void rdmux_pieces_unreference(struct rdmux_pieces *pieces, uint64_t offset, uint64_t length,
			      bool lent);

#endif
