/*
 * endpoint.h: what channels lead to. Its gate says which requests may pass, to the responder here
 * and to peers on the direct path alike.
 *
 * Ownership: the front end owns the structure.
 * Threading: hold the engine lock for every call but rdmux_endpoint_quiesce. The callbacks run
 *            under it and no other lock. They may post, and change the gate, but not free the
 *            endpoint: defer that to a task.
 */
#ifndef RDMUX_CORE_ENDPOINT_H
#define RDMUX_CORE_ENDPOINT_H

#include <stdbool.h>
#include <stdint.h>

#include "mem/region.h"
#include "net/address.h"
#include "proto/reason.h"
#include "proto/request.h"

#define RDMUX_ENDPOINT_BITS 14
#define RDMUX_ENDPOINTS (1u << RDMUX_ENDPOINT_BITS)
/* Numbers below this are well known, and are given only to those who ask for them. */
#define RDMUX_ENDPOINT_FIRST_FREE 16
#define RDMUX_ENDPOINT_CONNECTIONS 1
#define RDMUX_ENDPOINT_ANY 0

#define RDMUX_SEQUENCE_MASK 0xffffffu

enum rdmux_gate_state {
	RDMUX_GATE_ABSENT,
	RDMUX_GATE_RESET,
	RDMUX_GATE_INIT,
	RDMUX_GATE_OPEN,
	RDMUX_GATE_ERROR,
};

struct rdmux_gate {
	uint64_t token;     /* a Q_Key, a DC key, the one peer allowed; 0 lets nothing else in */
	uint32_t domain;    /* in which keys are looked up */
	uint8_t state;      /* enum rdmux_gate_state */
	uint8_t service;    /* enum rdmux_service */
	uint8_t rights;     /* enum rdmux_right, needed besides the region's */
	uint8_t mtu_shift;  /* if set, messages longer than either MTU need the two to agree */
	uint8_t read_depth; /* the most that request->reads may be */
	bool sequenced;     /* packet sequence numbers are checked */
	bool watched;       /* every access goes to the responder, and to accessed() */
};

/* A request as its target sees it. Valid during the callback only. */
struct rdmux_message {
	const struct rdmux_address *from;
	uint16_t source;
	uint16_t marks;
	uint8_t operation; /* enum rdmux_operation */
	bool notify;
	uint64_t token;
	union {
		uint64_t key;
		uint64_t tag;
	};
	uint64_t data;
	uint64_t address;
	uint64_t length;
	const uint8_t *payload; /* for accept(): all of a send, or NULL; never so up to 1 KiB */
	struct rdmux_region *region; /* of a one-sided operation, unless its length is 0 */
};

/* Where a send goes. It starts with no buffer; bytes beyond the buffers are dropped. */
struct rdmux_landing {
	uintptr_t cookie;
	unsigned iov_count;
	struct iovec iov[RDMUX_IOV_MAX];
};

struct rdmux_endpoint;

/*
 * Each accepted message ends in deliver() or abandon(), unless the gate is shut first: then the
 * front end hears no more of it, and takes its buffer back by itself. Messages from different
 * channels may be accepted in one order and delivered in another.
 */
struct rdmux_endpoint_ops {
	/* A send, or a write or atomic with RDMUX_NOTIFY, has passed the gate. False refuses it. */
	bool (*accept)(struct rdmux_endpoint *endpoint, const struct rdmux_message *message,
		       struct rdmux_landing *landing, struct rdmux_verdict *refusal);
	/* All of it has landed, the last byte last. */
	void (*deliver)(struct rdmux_endpoint *endpoint, const struct rdmux_message *message,
			uintptr_t cookie);

	/* The rest are optional. The rest of the message will never come. */
	void (*abandon)(struct rdmux_endpoint *endpoint, uintptr_t cookie);
	/*
	 * May the landing's buffers still be used? See rdmux_buffers_revoked. False takes the
	 * place of abandon(), and the requester gets RDMUX_REASON_BAD_RECEIVE.
	 */
	bool (*verify)(struct rdmux_endpoint *endpoint, uintptr_t cookie);
	/* The engine, and not accept(), refused a request to the open gate. */
	void (*refused)(struct rdmux_endpoint *endpoint, const struct rdmux_message *message,
			const struct rdmux_verdict *refusal);
	/*
	 * A request to the open gate has another token. True lets it in, after the gate has been
	 * changed to suit it; false may replace the refusal.
	 */
	bool (*other_token)(struct rdmux_endpoint *endpoint, uint64_t token,
			    struct rdmux_verdict *refusal);
	/* A write, read or atomic through a watched gate or on a watched region is done. */
	void (*accessed)(struct rdmux_endpoint *endpoint, const struct rdmux_message *message);
	/* It takes only requests with RDMUX_INTERNAL, which an injected outage lets through. */
	bool internal;
};

struct rdmux_endpoint {
	const struct rdmux_endpoint_ops *ops;

	/* For the owner to read. */
	uint16_t number;
	struct rdmux_gate gate;

	/* The engine's own. */
	uint64_t opening;
};

/* Starts with the gate in RDMUX_GATE_RESET. Returns -ENOSPC, or -EADDRINUSE for a taken @number. */
RDMUX_API int rdmux_endpoint_open(struct rdmux_endpoint *endpoint,
				  const struct rdmux_endpoint_ops *ops, uint16_t number);
RDMUX_API void rdmux_endpoint_close(struct rdmux_endpoint *endpoint);
RDMUX_API struct rdmux_endpoint *rdmux_endpoint_find(uint16_t number);

RDMUX_API void rdmux_endpoint_set_gate(struct rdmux_endpoint *endpoint,
				       const struct rdmux_gate *gate);

/* The packet sequence number that is expected next. Set it before the gate opens. */
RDMUX_API void rdmux_endpoint_set_sequence(struct rdmux_endpoint *endpoint, uint32_t sequence);
RDMUX_API uint32_t rdmux_endpoint_sequence(const struct rdmux_endpoint *endpoint);

/* No lock. After the gate was shut or the endpoint closed: waits for direct operations under way.
 */
RDMUX_API void rdmux_endpoint_quiesce(const struct rdmux_endpoint *endpoint);

/* For the engine, as it stops. SCIF's endpoints, which end with a descriptor, do not count. */
bool rdmux_endpoints_are_open(void);
void rdmux_endpoints_forget(void);

#endif
