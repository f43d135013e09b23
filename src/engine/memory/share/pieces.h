/*
 * pieces.h: which offsets of the page file are in use, and by how many shares.
 *
 * Pages that move together get a slot: their offsets, then a gap into which mremap can grow them.
 * A piece is a part of a slot whose pages all have the same references. Pieces are found by
 * offset, never by address, because the program may unmap an address and use it again.
 */
#ifndef RDMUX_ENGINE_MEMORY_SHARE_PIECES_H
#define RDMUX_ENGINE_MEMORY_SHARE_PIECES_H

#include "engine/memory/share/file.h"

#define RDMUX_PIECES_MAX 8192

struct rdmux_piece {
	struct rdmux_span span; /* starts where the program had the pages when they moved */
	uint64_t slot_end;
	uintptr_t parked;    /* the program's original mapping, emptied; or 0 */
	uint32_t references; /* 0 while it waits to move back */
	uint32_t beginnings; /* the references that begin with this piece */
	bool locked_by_us;
};

struct rdmux_pieces {
	size_t count;
	struct rdmux_piece at[RDMUX_PIECES_MAX]; /* by offset */
};

/* The index of the first piece that ends after @offset, or the count. */
size_t rdmux_pieces_find(const struct rdmux_pieces *pieces, uint64_t offset);
bool rdmux_pieces_cover(const struct rdmux_pieces *pieces, uint64_t offset, uint64_t length);

/* The end of the offsets that belong to a piece or that it can have grown into. */
uint64_t rdmux_pieces_reach(const struct rdmux_pieces *pieces, size_t index);

/* Gives @piece the lowest free slot that ends within @limit, or returns -EFBIG. */
int rdmux_pieces_place(const struct rdmux_pieces *pieces, struct rdmux_piece *piece,
		       uint64_t limit);

/* The caller sees to it that there is room: one piece for an insertion, two for a reference. */
void rdmux_pieces_insert(struct rdmux_pieces *pieces, const struct rdmux_piece *piece);
void rdmux_pieces_remove(struct rdmux_pieces *pieces, size_t index);
void rdmux_pieces_reference(struct rdmux_pieces *pieces, uint64_t offset, uint64_t length);
void rdmux_pieces_unreference(struct rdmux_pieces *pieces, uint64_t offset, uint64_t length);

#endif
