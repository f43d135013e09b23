/*
 * engine.h: the one engine of a process.
 *
 * Locks, in the order they are taken:
 *   0. The share lock, while pages move (memory/share.h).
 *   1. The engine lock. Progress runs under it, and so does every call from the engine to a front
 *      end, except the completion of a request that succeeds while it is being posted.
 *   2. A channel's lock, which belongs to the front end (channel.h).
 *   3. A link's sending lock, which is never held during a call to a front end.
 *   4. Whatever a front end takes last, such as a completion queue's lock.
 * None is recursive.
 *
 * After fork the child has no slot, link or helper thread until it calls rdmux_engine_start.
 * The regions it inherited then work, on its own copy of the memory. The channels and endpoints
 * that it inherited are dead, and can be closed. The same holds once a program has closed the
 * engine's descriptors.
 */
#ifndef RDMUX_INIT_ENGINE_H
#define RDMUX_INIT_ENGINE_H

#include "net/address.h"
#include "util/compiler.h"

/*
 * Claims a slot and starts the helper thread, unless that has been done. Cheap enough for every
 * call that makes an object. Call it with no lock held. Returns -errno, and says why, on failure.
 */
RDMUX_API int rdmux_engine_start(void);

/* No lock. Stops the engine if the program has closed its descriptors. Starting includes this. */
void rdmux_engine_check_descriptors(void);

/* Who we are, once started. The incarnation is 0 in a child of fork that has not started. */
RDMUX_API const struct rdmux_identity *rdmux_engine_identity(void);

/*
 * One process has one address for all who ask: this replaces any name for our own host with the
 * one in our identity. The engine does so itself for the addresses it is given and hands out.
 */
RDMUX_API void rdmux_engine_normalise(struct rdmux_address *address);

/* The thread cannot be cancelled while it holds the lock. */
RDMUX_API void rdmux_engine_lock(void);
RDMUX_API void rdmux_engine_unlock(void);

/*
 * For fast paths. This, like the trylock below, leaves cancellation on, so a slow step under it
 * that may reach a cancellation point first defers that, until the unlock.
 */
RDMUX_API void rdmux_engine_lock_quickly(void);
RDMUX_COLD void rdmux_engine_defer_cancellation(void);

/* For progress, which takes the lock again and again: is another thread waiting for it? */
bool rdmux_engine_wanted(void);
/* Fails also if it is wanted. */
bool rdmux_engine_trylock(void);

#endif
