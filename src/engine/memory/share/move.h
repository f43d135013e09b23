/*
 * move.h: moves the pages of one mapping into the page file, or back out.
 *
 * Threading: call on the side stack. Between the copy and the change of mapping, a store to the
 *            moving pages would hang or be lost. So a move is passed by value, and nothing but
 *            the side stack is written until it is over.
 */
#ifndef RDMUX_ENGINE_MEMORY_SHARE_MOVE_H
#define RDMUX_ENGINE_MEMORY_SHARE_MOVE_H

#include "engine/memory/share/file.h"

struct rdmux_move {
	int file;
	struct rdmux_span span;
	int protection;
	bool anonymous;
	bool threads; /* others may use the pages meanwhile */
	bool freeze;
	bool lock;   /* the shared pages carry a lock of ours, to make MADV_DONTNEED fail */
	bool insist; /* go on if freezing or locking fails */
};

struct rdmux_moved {
	uintptr_t parked; /* the original mapping, emptied and elsewhere; or 0 */
	bool locked_by_us;
	const char *why; /* after a failure */
};

int rdmux_move_in(struct rdmux_move move, struct rdmux_moved *moved);

/* Refills @parked, or fresh memory if that is 0, and puts it in place. Either is used up. */
int rdmux_move_out(struct rdmux_move move, uintptr_t parked);

/* Whether a span is locked in memory, and locking it without touching its pages. */
bool rdmux_move_is_locked(struct rdmux_span span);
int rdmux_move_lock(struct rdmux_span span);

#endif
