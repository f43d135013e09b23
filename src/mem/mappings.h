/* mappings.h: what the kernel has mapped in this process. Safe from any thread. */
#ifndef RDMUX_MEM_MAPPINGS_H
#define RDMUX_MEM_MAPPINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "util/compiler.h"

/*
 * 0 if every byte is mapped readable, and writable if asked; else -EFAULT. It may fault in one page
 * of each mapping. Keeps errno.
 */
RDMUX_API int rdmux_mappings_check(const uint8_t *start, size_t length, bool writable);

/* Whether part of the range is not mapped at all. It touches no page. Keeps errno. */
RDMUX_API bool rdmux_mappings_have_holes(const uint8_t *start, size_t length);

struct rdmux_mapping {
	uintptr_t start, end;
	int protection; /* PROT_READ and so on */
	bool shared;
	dev_t device;
	uint64_t inode; /* 0 for private anonymous memory */
	uint64_t file_offset;
};

/* One pass over a range of addresses, upwards. It belongs to one thread and allocates nothing. */
struct rdmux_mappings {
	int file;
	uintptr_t position, end;
	bool as_text; /* the kernel has no PROCMAP_QUERY */
	size_t text_used, text_length;
	char text[1024];
};

/* If this fails, so does every step, and walk->file is the error. */
int rdmux_mappings_open(struct rdmux_mappings *walk, uintptr_t start, uintptr_t end);
void rdmux_mappings_close(struct rdmux_mappings *walk);

/* Declares @walk, which is open to the end of the block. */
#define RDMUX_WALK(walk, start, end)                                                               \
	struct rdmux_mappings walk __attribute__((cleanup(rdmux_mappings_close)));                 \
	rdmux_mappings_open(&walk, start, end)

/*
 * 1 and the next mapping that overlaps the range, uncut; 0 after the last; or -errno. The caller
 * may replace the mappings that it has already been given.
 */
int rdmux_mappings_next(struct rdmux_mappings *walk, struct rdmux_mapping *mapping);

/*
 * The same, but 0 at the first hole too. In return its cost does not grow with the number of
 * mappings on any kernel. On one without PROCMAP_QUERY it may fault in a page, and may leave
 * PROT_EXEC out of anonymous memory.
 */
int rdmux_mappings_adjacent(struct rdmux_mappings *walk, struct rdmux_mapping *mapping);

/* The part of a mapping in [start, end), which must not be empty. */
struct rdmux_mapping rdmux_mapping_part(const struct rdmux_mapping *mapping, uintptr_t start,
					uintptr_t end);

/* What the program has asked of a mapping, with madvise or mprotect. */
enum rdmux_advice {
	RDMUX_ADVICE_DONT_FORK = 1 << 0,
	RDMUX_ADVICE_WIPE_ON_FORK = 1 << 1,
	RDMUX_ADVICE_DONT_DUMP = 1 << 2,
	RDMUX_ADVICE_HUGE_PAGES = 1 << 3,
	RDMUX_ADVICE_NO_HUGE_PAGES = 1 << 4,
	RDMUX_ADVICE_EXECUTABLE = 1 << 5,
};

/* The enum rdmux_advice of a private page, which loses its contents. */
unsigned rdmux_mappings_advice(uintptr_t page);

/*
 * probe.c learns about one mapping by trying things on it, in a time that does not depend on the
 * others. Before Linux 6.11, the only way to ask is to read the list of all mappings below it.
 * These calls may change errno.
 */

/* False if this kernel, or an emulator in its place, does not answer as these calls expect. */
bool rdmux_probes_work(void);

/* Faults the range's pages in. False if an access to one would raise a signal. */
bool rdmux_probe_access(uintptr_t start, size_t length, bool writing);

/* Where the mapping that holds @page ends, or @limit if that comes first. @page if none does. */
uintptr_t rdmux_probe_end(uintptr_t page, uintptr_t limit);

/* Where the mapping that holds @page begins. */
uintptr_t rdmux_probe_start(uintptr_t page);

#endif
