/*
 * pause.h: keeps the engine and its peers away from the program's addresses while pages move.
 * Threading: hold the share lock, and no other.
 */
#ifndef RDMUX_MEM_REMAP_PAUSE_H
#define RDMUX_MEM_REMAP_PAUSE_H

#include <stdbool.h>
#include <stddef.h>

/* The most that moves in one pause. It takes a few milliseconds. */
#define RDMUX_PAUSE_BYTES ((size_t)2 << 20)

/* Takes the engine lock. False, without it, if a peer is stopped in the middle of a copy. */
bool rdmux_pause_begin(void);
void rdmux_pause_end(void);

#endif
