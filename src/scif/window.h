/* window.h: what the calls on windows have in common. */
#ifndef RDMUX_SCIF_WINDOW_H
#define RDMUX_SCIF_WINDOW_H

#include "scif/endpoint.h"

/* What the program asks to register, unregister or map. */
struct rdmux_scif_request {
	uint8_t *start;
	uint64_t length, offset;
	int protection, flags;
};

/* The engine's rights for SCIF_PROT_READ and SCIF_PROT_WRITE. */
unsigned rdmux_scif_rights(int protection);

/* Says that the endpoint's windows belong to another process, and returns -EBUSY. */
RDMUX_COLD int rdmux_scif_not_the_owner(const char *function);

#endif
