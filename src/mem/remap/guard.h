/* guard.h: makes other threads wait, with userfaultfd, when they store to pages that are moving. */
#ifndef RDMUX_MEM_REMAP_GUARD_H
#define RDMUX_MEM_REMAP_GUARD_H

#include "mem/remap/file.h"

/*
 * Freezes a span with the best guard there is, and returns the guard or -errno. In @anonymous
 * memory, any access to an absent page waits too. Nobody serves the faults, so the caller itself
 * must cause none.
 */
int rdmux_guard_freeze(struct rdmux_span span, bool anonymous);

/* Lets the waiting threads retry, on whatever is mapped there now. @guard may be negative. */
void rdmux_guard_thaw(int guard, struct rdmux_span span);

#endif
