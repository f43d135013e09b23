/* mappings.h: what the kernel has mapped in this process. Safe from any thread. */
#ifndef RDMUX_ENGINE_MEMORY_MAPPINGS_H
#define RDMUX_ENGINE_MEMORY_MAPPINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "util/compiler.h"

/* 0 if every byte is mapped readable, and writable if asked; else -EFAULT. Touches no page. */
RDMUX_API int rdmux_mappings_check(const uint8_t *start, size_t length, bool writable);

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
	char text[2048];
};

int rdmux_mappings_open(struct rdmux_mappings *walk, uintptr_t start, uintptr_t end);
void rdmux_mappings_close(struct rdmux_mappings *walk);

/*
 * 1 and the next mapping that overlaps the range, uncut; 0 after the last; or -errno. The caller
 * may replace the mappings that it has already been given.
 */
int rdmux_mappings_next(struct rdmux_mappings *walk, struct rdmux_mapping *mapping);

/* Cuts a mapping down to its part in [start, end), which must not be empty. */
void rdmux_mapping_cut(struct rdmux_mapping *mapping, uintptr_t start, uintptr_t end);

/* Whether part of the range is not mapped at all. It is quicker to find out. Keeps errno. */
RDMUX_API bool rdmux_mappings_have_holes(const uint8_t *start, size_t length);

#endif
