/* hash.h: FNV-1a, for spreading names over numbers. TCP ports depend on it, so it is fixed. */
#ifndef RDMUX_UTIL_HASH_H
#define RDMUX_UTIL_HASH_H

#include <stddef.h>
#include <stdint.h>

#define RDMUX_HASH_START UINT32_C(2166136261)

/* Continues @hash over @length more bytes. */
static inline uint32_t rdmux_hash(uint32_t hash, const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT32_C(16777619);
	return hash;
}

#endif
