/*
 * move.h: moves the pages of one mapping into the page file, or back out, a few MiB in each pause.
 *
 * Threading: call on the side stack. Between the copy and the change of mapping, a store to the
 *            moving pages would hang or be lost. So a move is passed by value, and nothing but
 *            the side stack is written until it is over.
 */
#ifndef RDMUX_MEM_REMAP_MOVE_H
#define RDMUX_MEM_REMAP_MOVE_H

#include "mem/remap/extents.h"

struct rdmux_move {
	int file;
	struct rdmux_span span;
	uintptr_t parked; /* the original mapping, emptied and elsewhere; or 0 */
	int protection;
	bool anonymous;
	bool threads; /* others may use the pages meanwhile */
	bool freeze;
	bool lock;   /* the shared pages carry a lock of ours, to make MADV_DONTNEED fail */
	bool insist; /* go on if freezing or locking fails */
};

/*
 * Sets the length of @extent, and what it knows of the original mapping. After a failure, which
 * sets *why, that is as much of the span's start as did move. Both must be on the side stack.
 */
int rdmux_move_in(struct rdmux_move move, struct rdmux_extent *extent, const char **why);

/* Refills the parked mapping, or fresh memory, and puts it in place. Either is used up. */
int rdmux_move_out(struct rdmux_move move);

/* Puts the private memory at @from in the place of @span, in one step. */
int rdmux_move_into_place(uintptr_t from, struct rdmux_span span, int protection);

/* Gives a new mapping what the program had asked of the original, but for what concerns fork. */
void rdmux_move_advise(struct rdmux_span span, int protection, unsigned advice);

/*
 * The same for a new mapping of the page file, whose first page then becomes a mapping of its own.
 * So mremap fails, and cannot grow the whole into the offsets that follow it.
 */
void rdmux_move_finish(struct rdmux_span span, int protection, unsigned advice);

/* Whether a span is locked in memory, and locking it without touching its pages. */
bool rdmux_move_is_locked(struct rdmux_span span);
int rdmux_move_lock(struct rdmux_span span);

/* guard.c makes other threads wait, with userfaultfd, when they store to pages that are moving. */

/*
 * Freezes a span with the best guard there is, and returns the guard or -errno. In @anonymous
 * memory, any access to an absent page waits too. Nobody serves the faults, so the caller itself
 * must cause none.
 */
int rdmux_guard_freeze(struct rdmux_span span, bool anonymous);

/* Lets the waiting threads retry, on whatever is mapped there now. @guard may be negative. */
void rdmux_guard_thaw(int guard, struct rdmux_span span);

/*
 * pause.c keeps the engine and its peers away from the program's addresses while pages move. Hold
 * the share lock, and no other. Beginning takes the engine lock, and is false, without it, if a
 * peer is stopped in the middle of a copy.
 */
bool rdmux_pause_begin(void);
void rdmux_pause_end(void);

#endif
