/*
 * start.h: the life of the one engine of a process.
 *
 * After fork the child has no slot, link or progress thread until it calls rdmux_engine_start.
 * The regions it inherited then work, on its own copy of the memory. The channels and endpoints
 * that it inherited are dead, and can be closed. The same holds once a program has closed the
 * engine's descriptors.
 */
#ifndef RDMUX_INIT_START_H
#define RDMUX_INIT_START_H

#include "runtime/engine.h"

/*
 * Claims a slot and starts the progress thread, unless that has been done. Cheap enough for every
 * call that makes an object. Call it with no lock held. Returns -errno, and says why, on failure.
 */
RDMUX_API int rdmux_engine_start(void);

#endif
