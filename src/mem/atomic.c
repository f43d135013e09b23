#include "mem/atomic.h"

#include <string.h>

/* Each kind of number has the operations of those before it. */
enum kind {
	COMPLEX,
	REAL,
	INTEGER,
};

static const struct {
	enum kind needs;
	uint8_t operands;
} ops[RDMUX_ATOMIC_OPS] = {
	[RDMUX_ATOMIC_READ] = { COMPLEX, 0 },
	[RDMUX_ATOMIC_WRITE] = { COMPLEX, 1 },
	[RDMUX_ATOMIC_SUM] = { COMPLEX, 1 },
	[RDMUX_ATOMIC_PRODUCT] = { COMPLEX, 1 },
	[RDMUX_ATOMIC_LOGICAL_OR] = { COMPLEX, 1 },
	[RDMUX_ATOMIC_LOGICAL_AND] = { COMPLEX, 1 },
	[RDMUX_ATOMIC_LOGICAL_XOR] = { COMPLEX, 1 },
	[RDMUX_ATOMIC_COMPARE_SWAP] = { COMPLEX, 2 },
	[RDMUX_ATOMIC_SWAP_IF_NOT_EQUAL] = { COMPLEX, 2 },
	[RDMUX_ATOMIC_MINIMUM] = { REAL, 1 },
	[RDMUX_ATOMIC_MAXIMUM] = { REAL, 1 },
	[RDMUX_ATOMIC_SWAP_IF_LESS_OR_EQUAL] = { REAL, 2 },
	[RDMUX_ATOMIC_SWAP_IF_LESS] = { REAL, 2 },
	[RDMUX_ATOMIC_SWAP_IF_GREATER_OR_EQUAL] = { REAL, 2 },
	[RDMUX_ATOMIC_SWAP_IF_GREATER] = { REAL, 2 },
	[RDMUX_ATOMIC_OR] = { INTEGER, 1 },
	[RDMUX_ATOMIC_AND] = { INTEGER, 1 },
	[RDMUX_ATOMIC_XOR] = { INTEGER, 1 },
	[RDMUX_ATOMIC_MASKED_SWAP] = { INTEGER, 2 },
};

/* One element of any type. */
union element {
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	uint64_t u64;
	long double _Complex largest;
};

/*
 * The arithmetic of each kind, as cases that change @target, given @value and @other. Sums and
 * products are taken as @wide, which for integers is unsigned so that they wrap.
 */
// clang-format off
#define COMPLEX_CASES(wide)                                                                        \
	case RDMUX_ATOMIC_WRITE:                    target = value; break;                         \
	case RDMUX_ATOMIC_SUM:                      target = (wide)target + (wide)value; break;    \
	case RDMUX_ATOMIC_PRODUCT:                  target = (wide)target * (wide)value; break;    \
	case RDMUX_ATOMIC_LOGICAL_OR:               target = target || value; break;               \
	case RDMUX_ATOMIC_LOGICAL_AND:              target = target && value; break;               \
	case RDMUX_ATOMIC_LOGICAL_XOR:              target = !target != !value; break;             \
	case RDMUX_ATOMIC_COMPARE_SWAP:             if (other == target) target = value; break;    \
	case RDMUX_ATOMIC_SWAP_IF_NOT_EQUAL:        if (other != target) target = value; break;

#define REAL_CASES(wide)                                                                           \
	COMPLEX_CASES(wide)                                                                        \
	case RDMUX_ATOMIC_MINIMUM:                  if (value < target) target = value; break;     \
	case RDMUX_ATOMIC_MAXIMUM:                  if (value > target) target = value; break;     \
	case RDMUX_ATOMIC_SWAP_IF_LESS_OR_EQUAL:    if (other <= target) target = value; break;    \
	case RDMUX_ATOMIC_SWAP_IF_LESS:             if (other < target) target = value; break;     \
	case RDMUX_ATOMIC_SWAP_IF_GREATER_OR_EQUAL: if (other >= target) target = value; break;    \
	case RDMUX_ATOMIC_SWAP_IF_GREATER:          if (other > target) target = value; break;

#define INTEGER_CASES(wide)                                                                        \
	REAL_CASES(wide)                                                                           \
	case RDMUX_ATOMIC_OR:                       target |= value; break;                        \
	case RDMUX_ATOMIC_AND:                      target &= value; break;                        \
	case RDMUX_ATOMIC_XOR:                      target ^= value; break;                        \
	case RDMUX_ATOMIC_MASKED_SWAP:              target ^= (target ^ value) & other; break;

#define EACH_TYPE(X)                                                                               \
	X(UINT64,              uint64_t,             INTEGER, uint64_t)                            \
	X(INT64,               int64_t,              INTEGER, uint64_t)                            \
	X(UINT32,              uint32_t,             INTEGER, uint64_t)                            \
	X(INT32,               int32_t,              INTEGER, uint64_t)                            \
	X(UINT16,              uint16_t,             INTEGER, uint64_t)                            \
	X(INT16,               int16_t,              INTEGER, uint64_t)                            \
	X(UINT8,               uint8_t,              INTEGER, uint64_t)                            \
	X(INT8,                int8_t,               INTEGER, uint64_t)                            \
	X(UINT128,             __uint128_t,          INTEGER, __uint128_t)                         \
	X(INT128,              __int128_t,           INTEGER, __uint128_t)                         \
	X(FLOAT,               float,                REAL,    float)                               \
	X(DOUBLE,              double,               REAL,    double)                              \
	X(LONG_DOUBLE,         long double,          REAL,    long double)                         \
	X(FLOAT_COMPLEX,       float _Complex,       COMPLEX, float _Complex)                      \
	X(DOUBLE_COMPLEX,      double _Complex,      COMPLEX, double _Complex)                     \
	X(LONG_DOUBLE_COMPLEX, long double _Complex, COMPLEX, long double _Complex)
// clang-format on

#define DEFINE_COMBINE(name, type, kind, wide)                                                     \
	static void combine_##name(enum rdmux_atomic_op op, union element *element,                \
				   const uint8_t *first, const uint8_t *second)                    \
	{                                                                                          \
		type target, value, other;                                                         \
                                                                                                   \
		memcpy(&target, element, sizeof(target));                                          \
		memcpy(&value, first, sizeof(value));                                              \
		memcpy(&other, second, sizeof(other));                                             \
		switch (op) {                                                                      \
			kind##_CASES(wide) default : break;                                        \
		}                                                                                  \
		memcpy(element, &target, sizeof(target));                                          \
	}

EACH_TYPE(DEFINE_COMBINE)

#define DESCRIBE(name, type, kind, wide)                                                           \
	[RDMUX_ATOMIC_##name] = { combine_##name, kind, sizeof(type) },

static const struct type {
	void (*combine)(enum rdmux_atomic_op op, union element *element, const uint8_t *first,
			const uint8_t *second);
	enum kind kind;
	size_t size;
} types[RDMUX_ATOMIC_TYPES] = { EACH_TYPE(DESCRIBE) };

/* A float _Complex would fit a word, but need not be aligned to one. */
static bool is_lock_free(const struct type *type)
{
	return type->size <= sizeof(uint64_t) && type->kind != COMPLEX;
}

bool rdmux_atomic_shape(unsigned op, unsigned type, struct rdmux_atomic_shape *shape)
{
	if (op >= RDMUX_ATOMIC_OPS || type >= RDMUX_ATOMIC_TYPES ||
	    types[type].kind < ops[op].needs)
		return false;
	shape->size = types[type].size;
	shape->lock_free = is_lock_free(&types[type]);
	shape->alignment = shape->lock_free ? shape->size : 1;
	shape->operands = ops[op].operands;
	return true;
}

static void load(const uint8_t *target, size_t size, union element *element)
{
	if (size == sizeof(uint64_t))
		element->u64 = __atomic_load_n((const uint64_t *)target, __ATOMIC_SEQ_CST);
	else if (size == sizeof(uint32_t))
		element->u32 = __atomic_load_n((const uint32_t *)target, __ATOMIC_SEQ_CST);
	else if (size == sizeof(uint16_t))
		element->u16 = __atomic_load_n((const uint16_t *)target, __ATOMIC_SEQ_CST);
	else
		element->u8 = __atomic_load_n(target, __ATOMIC_SEQ_CST);
}

/* Stores @after if the target is still @before, and otherwise updates @before. */
static bool replace(uint8_t *target, size_t size, union element *before, const union element *after)
{
	if (size == sizeof(uint64_t))
		return __atomic_compare_exchange_n((uint64_t *)target, &before->u64, after->u64,
						   false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	if (size == sizeof(uint32_t))
		return __atomic_compare_exchange_n((uint32_t *)target, &before->u32, after->u32,
						   false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	if (size == sizeof(uint16_t))
		return __atomic_compare_exchange_n((uint16_t *)target, &before->u16, after->u16,
						   false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	return __atomic_compare_exchange_n(target, &before->u8, after->u8, false, __ATOMIC_SEQ_CST,
					   __ATOMIC_SEQ_CST);
}

static void apply_to_element(enum rdmux_atomic_op op, const struct type *type, uint8_t *target,
			     const uint8_t *first, const uint8_t *second, union element *before)
{
	bool lock_free = is_lock_free(type);
	union element after;

	if (lock_free)
		load(target, type->size, before);
	else
		memcpy(before, target, type->size);
	if (op == RDMUX_ATOMIC_READ)
		return;
	do {
		after = *before;
		type->combine(op, &after, first, second);
	} while (lock_free && !replace(target, type->size, before, &after));
	if (!lock_free)
		memcpy(target, &after, type->size);
}

/* The two operations of verbs are one instruction each, which cannot lose a race and repeat. */
static bool apply_to_word(enum rdmux_atomic_op op, uint64_t *target, const uint8_t *operands,
			  uint8_t *old)
{
	uint64_t value, before;

	if (op != RDMUX_ATOMIC_SUM && op != RDMUX_ATOMIC_COMPARE_SWAP)
		return false;
	memcpy(&value, operands, sizeof(value));
	if (op == RDMUX_ATOMIC_SUM) {
		before = __atomic_fetch_add(target, value, __ATOMIC_SEQ_CST);
	} else {
		memcpy(&before, operands + sizeof(value), sizeof(before));
		__atomic_compare_exchange_n(target, &before, value, false, __ATOMIC_SEQ_CST,
					    __ATOMIC_SEQ_CST);
	}
	if (old)
		memcpy(old, &before, sizeof(before));
	return true;
}

void rdmux_atomic_apply(enum rdmux_atomic_op op, enum rdmux_atomic_type type, uint8_t *target,
			size_t length, const uint8_t *operands, uint8_t *old)
{
	if ((type == RDMUX_ATOMIC_UINT64 || type == RDMUX_ATOMIC_INT64) &&
	    length == sizeof(uint64_t) && apply_to_word(op, (uint64_t *)target, operands, old))
		return;

	size_t size = types[type].size, second = ops[op].operands == 2 ? length : 0;

	if (!ops[op].operands)
		operands = target; /* unused, but something to count from */
	for (size_t at = 0; at + size <= length; at += size) {
		union element before = { .largest = 0 };

		apply_to_element(op, &types[type], target + at, operands + at,
				 operands + second + at, &before);
		if (old)
			memcpy(old + at, &before, size);
	}
}
