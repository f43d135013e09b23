/*
 * progress.h: who moves packets. A program that polls does so itself; when it stops, the progress
 * thread takes over within two of its ticks. Call these with no lock held. @sets has a bit for each
 * poll set that the caller waits for, besides the engine's.
 */
#ifndef RDMUX_CORE_PROGRESS_H
#define RDMUX_CORE_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "util/compiler.h"

/*
 * Handles a bounded batch of whatever has arrived or fallen due; true if there was anything.
 * Call it when a poll finds nothing. When calls keep finding nothing they look at other sets too,
 * and give way if other processes want the core.
 */
RDMUX_API bool rdmux_progress(uint32_t sets);

/*
 * The program may be about to sleep (it armed a queue, or is entering a blocking call), so the
 * progress thread takes over at once, also all that this thread has polled. A few polls after this
 * do not undo it.
 */
RDMUX_API void rdmux_progress_hand_over(uint32_t sets);

#endif
