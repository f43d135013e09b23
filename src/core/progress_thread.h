/*
 * progress_thread.h: the thread that works while the program does not.
 *
 * While the program polls, the progress thread only ticks, to notice when that stops. Then it is on
 * duty for that poll set: senders wake it, and it sleeps up to a second. A run of polls relieves
 * it. It ends once it is the last thread, so that the process does.
 *
 * Threading: hold the engine lock, except where it says otherwise.
 */
#ifndef RDMUX_CORE_PROGRESS_THREAD_H
#define RDMUX_CORE_PROGRESS_THREAD_H

#include <stdbool.h>
#include <stdint.h>

/* Returns once the thread runs, which then waits for the lock. Harmless if it does already. */
int rdmux_progress_thread_start(void);

/* In the child of a fork, which has no such thread. */
void rdmux_progress_thread_forget(void);

/* Each has a bit for each poll set. It goes on duty for them at once. */
void rdmux_progress_thread_take_over(uint32_t sets);
/* The program has polled them, which may relieve it. */
void rdmux_progress_thread_note_poll(uint32_t sets);

/* progress.c. Needs no lock. Did the latest yields find others waiting for the core? */
bool rdmux_cores_are_crowded(void);
/* Needs no lock. Offers this thread's core to others, and is true if none takes it. */
bool rdmux_core_is_free(void);

#endif
