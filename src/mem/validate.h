/*
 * judge.h: whether a request may be carried out. The responder reports these verdicts; the direct
 * path asks the same questions of the published copy, and steps aside unless the answer is yes.
 */
#ifndef RDMUX_MEM_JUDGE_H
#define RDMUX_MEM_JUDGE_H

#include "proto/gate.h"
#include "proto/reason.h"
#include "proto/request.h"

#define RDMUX_SMALLEST_MTU 256

/* What a request asks for. */
struct rdmux_claim {
	uint8_t operation, service, mtu_shift, reads;
	uint8_t alignment; /* of an atomic */
	uint64_t token, address, length;
};

/* What a region allows. */
struct rdmux_bounds {
	uint32_t domain, rights;
	uint64_t key, base, length;
};

static inline uint32_t rdmux_right_for(uint8_t operation)
{
	static const uint8_t rights[RDMUX_LOCAL + 1] = {
		[RDMUX_WRITE] = RDMUX_RIGHT_WRITE,
		[RDMUX_READ] = RDMUX_RIGHT_READ,
		[RDMUX_ATOMIC] = RDMUX_RIGHT_ATOMIC,
	};

	return rights[operation];
}

/* A message takes one number for each packet that an adapter would cut it into. */
static inline uint32_t rdmux_sequence_after(uint32_t sequence, uint64_t length, uint8_t mtu_shift)
{
	uint64_t more = length > RDMUX_SMALLEST_MTU && mtu_shift ? (length - 1) >> mtu_shift : 0;

	return (uint32_t)(sequence + 1 + more) & RDMUX_SEQUENCE_MASK;
}

/* The checks of who is asking, but for the sequence number. Only DC answers one that fails. */
static inline bool rdmux_judge_sender(const struct rdmux_gate *gate,
				      const struct rdmux_claim *claim,
				      struct rdmux_verdict *verdict)
{
	if (gate->state != RDMUX_GATE_OPEN)
		return rdmux_refuse(verdict, RDMUX_REASON_CLOSED, gate->state);
	if (claim->service != gate->service)
		return rdmux_refuse(verdict, RDMUX_REASON_WRONG_SERVICE, claim->service,
				    gate->service);
	if (claim->token != gate->token && gate->service == RDMUX_SERVICE_DC)
		return rdmux_refuse(verdict, RDMUX_REASON_WRONG_ACCESS_KEY, claim->token);
	if (claim->token != gate->token)
		return rdmux_refuse(verdict, RDMUX_REASON_WRONG_TOKEN, claim->token, gate->token,
				    gate->service);
	return true;
}

static inline bool rdmux_judge_request(const struct rdmux_gate *gate,
				       const struct rdmux_claim *claim,
				       struct rdmux_verdict *verdict)
{
	uint32_t right = rdmux_right_for(claim->operation);

	if (claim->mtu_shift != gate->mtu_shift && gate->mtu_shift &&
	    claim->length > UINT64_C(1) << RDMUX_MIN(claim->mtu_shift, gate->mtu_shift))
		return rdmux_refuse(verdict, RDMUX_REASON_WRONG_MTU,
				    UINT64_C(1) << claim->mtu_shift, UINT64_C(1) << gate->mtu_shift,
				    claim->length);
	if (right & ~gate->rights)
		return rdmux_refuse(verdict,
				    right == RDMUX_RIGHT_ATOMIC ? RDMUX_REASON_NO_ATOMICS
								: RDMUX_REASON_ENDPOINT_RIGHT,
				    right);
	if (claim->operation >= RDMUX_READ && claim->reads > gate->read_depth)
		return rdmux_refuse(verdict, RDMUX_REASON_TOO_MANY_READS, claim->reads,
				    gate->read_depth);
	if (claim->operation == RDMUX_ATOMIC && claim->address & (claim->alignment - 1u))
		return rdmux_refuse(verdict, RDMUX_REASON_MISALIGNED, claim->address,
				    claim->alignment);
	return true;
}

/* Not for a request of no bytes, whose key and address mean nothing. */
static inline bool rdmux_judge_access(const struct rdmux_bounds *bounds,
				      const struct rdmux_claim *claim,
				      struct rdmux_verdict *verdict)
{
	uint32_t right = rdmux_right_for(claim->operation);
	uint64_t offset = claim->address - bounds->base;

	if (right & ~bounds->rights)
		return rdmux_refuse(verdict, RDMUX_REASON_REGION_RIGHT, bounds->key, right);
	if (claim->address < bounds->base)
		return rdmux_refuse(verdict, RDMUX_REASON_OUT_OF_RANGE, bounds->key, -offset);
	/* Subtract, because offset + length could wrap. */
	if (offset > bounds->length || claim->length > bounds->length - offset)
		return rdmux_refuse(verdict, RDMUX_REASON_OUT_OF_RANGE, bounds->key, 0,
				    offset + claim->length - bounds->length);
	return true;
}

#endif
