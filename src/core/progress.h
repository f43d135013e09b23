/*
 * progress.h: who moves frames. A program that polls does so itself; when it stops, the helper
 * thread takes over within two of its ticks. Call these with no lock held.
 */
#ifndef RDMUX_CORE_PROGRESS_H
#define RDMUX_CORE_PROGRESS_H

#include <stdbool.h>

#include "util/compiler.h"

/*
 * Handles a bounded batch of whatever has arrived or fallen due; true if there was anything.
 * Call it when a poll finds nothing. When calls keep finding nothing and other processes want the
 * core, it gives way.
 */
RDMUX_API bool rdmux_progress(void);

/*
 * The program may be about to sleep (it armed a queue, or is entering a blocking call), so the
 * helper thread takes over at once. A few polls after this do not undo it.
 */
RDMUX_API void rdmux_progress_hand_over(void);

#endif
