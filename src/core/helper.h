/*
 * helper.h: the thread that works while the program does not.
 *
 * While the program polls, the helper only ticks, to notice when that stops. Then it is on duty:
 * all links are parked, senders wake it, and it sleeps up to a second. A run of polls relieves it.
 * It ends once it is the last thread, so that the process does.
 *
 * Threading: hold the engine lock, except where it says otherwise.
 */
#ifndef RDMUX_CORE_HELPER_H
#define RDMUX_CORE_HELPER_H

#include <stdbool.h>
#include <stdint.h>

/* Returns once the thread runs, which then waits for the lock. Harmless if it does already. */
int rdmux_helper_start(void);

/* In the child of a fork, which has no such thread. */
void rdmux_helper_forget(void);

/* Needs no lock. */
bool rdmux_helper_on_duty(void);

/* Needs no lock. There is a task: wakes the helper, unless a poll or a tick will find it. */
void rdmux_helper_alert(void);

void rdmux_helper_wake_by(uint64_t deadline);

/* The program's polls are bracketed by these. The first returns how many there have been. */
unsigned rdmux_helper_before_poll(void);
void rdmux_helper_after_poll(void);

/* progress.c. Needs no lock. Did the latest polls that gave way find others waiting for the core?
 */
bool rdmux_cores_are_crowded(void);

#endif
