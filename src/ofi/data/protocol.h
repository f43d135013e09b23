/* protocol.h: what the provider puts in the engine's requests. All of it is on the wire. */
#ifndef RDMUX_OFI_DATA_PROTOCOL_H
#define RDMUX_OFI_DATA_PROTOCOL_H

#include <stdint.h>

/* The marks of a request to an endpoint's target. Its tag and data are the program's. */
enum ofi_mark {
	OFI_MARK_TAGGED = 1 << 0,
	OFI_MARK_DATA = 1 << 1,
	OFI_MARK_RTS = 1 << 2,   /* the payload is a struct ofi_rts, in place of the message */
	OFI_MARK_FETCH = 1 << 3, /* an atomic counts as a read */
	OFI_MARK_READ_ONLY = 1 << 4,
	OFI_MARK_COMPLETED = 1 << 5, /* its sender may be gone by now, so do not turn it away */
};

struct ofi_rts {
	uint64_t rendezvous; /* the sender's id for it */
	uint64_t length;
	uint64_t readable; /* if not 0, the message is a region whose key is the id */
};

/* The marks of a step, sent to a domain's rendezvous target. Its tag is that side's id. */
enum ofi_step {
	OFI_STEP_WRITE,  /* write a struct ofi_span into the region whose key is the data */
	OFI_STEP_STREAM, /* send a struct ofi_span as OFI_STEP_BYTES, with the data as its tag */
	OFI_STEP_BYTES,
	OFI_STEP_DONE,     /* the speaker's part is over; the data is 0, or its error */
	OFI_STEP_THROTTLE, /* the tag is a peer's number, and the data is 1 to begin, 0 to end */
};

struct ofi_span {
	uint64_t offset, length;
};

#endif
