/* threads.h: how many threads the program has. Safe from any thread. */
#ifndef RDMUX_RUNTIME_THREADS_H
#define RDMUX_RUNTIME_THREADS_H

#include <stdbool.h>

/* Says whether one of the process's threads is the engine's own. */
void rdmux_threads_note_progress_thread(bool running);

/*
 * Has the program more than @count threads that can still run its code? Also true if /proc does not
 * tell. The cost does not grow with their number.
 */
bool rdmux_threads_exceed(unsigned count);

#endif
