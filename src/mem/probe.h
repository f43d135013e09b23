/*
 * probe.h: learns about one mapping by trying things on it, in a time that does not depend on the
 * others. Before Linux 6.11, the only way to ask is to read the list of all mappings below it.
 * Safe from any thread. The calls may change errno.
 */
#ifndef RDMUX_MEM_PROBE_H
#define RDMUX_MEM_PROBE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* False if this kernel, or an emulator in its place, does not answer as these calls expect. */
bool rdmux_probes_work(void);

/* Faults the range's pages in. False if an access to one would raise a signal. */
bool rdmux_probe_access(uintptr_t start, size_t length, bool writing);

/* Where the mapping that holds @page ends, or @limit if that comes first. @page if none does. */
uintptr_t rdmux_probe_end(uintptr_t page, uintptr_t limit);

/* Where the mapping that holds @page begins. */
uintptr_t rdmux_probe_start(uintptr_t page);

#endif
