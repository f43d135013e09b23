/* mappings.h: what the kernel has mapped in this process. Safe from any thread. */
#ifndef RDMUX_ENGINE_MEMORY_MAPPINGS_H
#define RDMUX_ENGINE_MEMORY_MAPPINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/compiler.h"

/* 0 if every byte is mapped readable, and writable if asked; else -EFAULT. Touches no page. */
RDMUX_API int rdmux_mappings_check(const uint8_t *start, size_t length, bool writable);

#endif
