/* offload.h: what the host and the card agree on. */
#ifndef OFFLOAD_H
#define OFFLOAD_H

#include <scif.h>

#define HOST_NODE 0
#define HOST_PORT 2050

/* Square the @count numbers at @offset in the host's windows, and then send one byte. */
struct job {
	off_t offset;
	uint64_t count;
};

#endif
