/*
 * registration.h: is registered memory still what was registered, and who may have written to it?
 *
 * Registered pages are locked, as an adapter pins them. The lock goes with the mapping, so its
 * absence shows that other memory has taken the addresses. Beyond `ulimit -l` only holes are found.
 *
 * A peer's direct access is invisible to this process. So a region starts guarded, with all access
 * through the responder, and is opened to the direct path once it proves busy. It is guarded again
 * when its memory has gone, or when an in-flight buffer in it changes and the writer is unknown.
 *
 * Ownership: the front end opens a registration before it registers the region, and closes it
 *            after deregistering.
 * Threading: opening and closing want no lock, and the other calls the engine lock.
 */
#ifndef RDMUX_DEBUG_CHECK_REGISTRATION_H
#define RDMUX_DEBUG_CHECK_REGISTRATION_H

#include <sys/uio.h>

#include "debug/check.h"
#include "mem/region.h"

/* Sets region->registration, if checking is on. The region need have no rights. */
RDMUX_API void rdmux_registration_open(struct rdmux_region *region, const char *call);
RDMUX_API void rdmux_registration_close(struct rdmux_region *region);

/*
 * Reports @user if the addresses of @buffer no longer hold the memory that was registered. False
 * if touching them would fault, or once would have. @call may be NULL.
 */
RDMUX_API bool rdmux_registration_use(struct rdmux_registration *registration, struct iovec buffer,
				      bool writing, const char *user,
				      const struct rdmux_call *call);

/* These bytes have changed. Could a peer have written them directly? */
bool rdmux_registrations_may_explain(const uint8_t *start, size_t length);

#endif
