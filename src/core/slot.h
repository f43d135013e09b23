/*
 * slot.h: this process's place on its host: a Unix socket and, where TCP is on, a port, on which
 * peers call. Hold the engine lock.
 */
#ifndef RDMUX_CORE_SLOT_H
#define RDMUX_CORE_SLOT_H

#include "net/address.h"

/* Sets the slot in @self. Returns -errno, and says why, on failure. */
int rdmux_slot_claim(struct rdmux_identity *self);

/* Closes the sockets. Harmless if there are none. */
void rdmux_slot_release(void);

#endif
