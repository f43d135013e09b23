#include "engine/memory/atomic.h"

#include <string.h>

bool rdmux_atomic_shape(unsigned op, unsigned type, struct rdmux_atomic_shape *shape)
{
	*shape = (struct rdmux_atomic_shape){
		.size = sizeof(uint64_t),
		.alignment = sizeof(uint64_t),
		.operands = op == RDMUX_ATOMIC_COMPARE_SWAP ? 2 : 1,
		.lock_free = true,
	};
	return op < RDMUX_ATOMIC_OPS && type < RDMUX_ATOMIC_TYPES;
}

void rdmux_atomic_apply(enum rdmux_atomic_op op, enum rdmux_atomic_type type, uint8_t *target,
			size_t length, const uint8_t *operands, uint8_t *old)
{
	(void)type;
	for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
		uint64_t *word = (uint64_t *)(void *)(target + at);
		uint64_t value, before;

		memcpy(&value, operands + at, sizeof(value));
		if (op == RDMUX_ATOMIC_SUM) {
			before = __atomic_fetch_add(word, value, __ATOMIC_SEQ_CST);
		} else {
			memcpy(&before, operands + length + at, sizeof(before));
			__atomic_compare_exchange_n(word, &before, value, false, __ATOMIC_SEQ_CST,
						    __ATOMIC_SEQ_CST);
		}
		memcpy(old + at, &before, sizeof(before));
	}
}
