/* fuzz_wire.h: what the fuzz target offers to its peer, for the maker of seeded inputs. */
#ifndef TESTS_TRANSPORT_FUZZ_WIRE_H
#define TESTS_TRANSPORT_FUZZ_WIRE_H

#include <stddef.h>
#include <stdint.h>

/* Bits of an input's first byte. The other bytes go to the socket as they are. */
enum fuzz_mode {
	FUZZ_STRANGER = 1 << 0, /* in place of the handshake, and not after it */
	FUZZ_ASKED = 1 << 1, /* the engine has a read, an atomic and a send in flight to the peer */
};

enum fuzz_key {
	FUZZ_KEY_OPEN = 1,
	FUZZ_KEY_READ_ONLY,
	FUZZ_KEY_OTHER_DOMAIN
};

#define FUZZ_ENDPOINT 2 /* and the next, which checks sequence numbers and is watched */
#define FUZZ_TOKEN 1
#define FUZZ_BASE 4096
#define FUZZ_REGION_BYTES 80000
#define FUZZ_ASKED_BYTES 64

/* What the inputs so far have achieved. */
struct fuzz_tally {
	unsigned deliveries, accesses, refusals, successes;
};

extern struct fuzz_tally fuzz_tally;

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);

#endif
