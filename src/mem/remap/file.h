/*
 * file.h: the page file, and copies into and out of it.
 *
 * The kernel makes the copies. That spares a fault for each page, turns a bad address into an
 * error, and keeps the bytes out of a sanitizer's sight.
 */
#ifndef RDMUX_MEM_REMAP_FILE_H
#define RDMUX_MEM_REMAP_FILE_H

#include "mem/mappings.h"

/* The most that moves in one pause. It takes a few milliseconds. */
#define RDMUX_MOVE_STEP ((size_t)2 << 20)

struct rdmux_page_file {
	int descriptor; /* negative until it is opened */
	dev_t device;
	uint64_t inode;
	uint64_t size;
};

/* Program addresses, and their place in the file. */
struct rdmux_span {
	uintptr_t start;
	size_t length;
	uint64_t file_offset;
};

static inline struct rdmux_span rdmux_span_of(const struct rdmux_mapping *mapping)
{
	return (struct rdmux_span){ mapping->start, mapping->end - mapping->start,
				    mapping->file_offset };
}

static inline struct rdmux_span rdmux_span_part(struct rdmux_span span, size_t from, size_t to)
{
	return (struct rdmux_span){ span.start + from, to - from, span.file_offset + from };
}

int rdmux_page_file_open(struct rdmux_page_file *file);
void rdmux_page_file_close(struct rdmux_page_file *file);
bool rdmux_page_file_backs(const struct rdmux_page_file *file, const struct rdmux_mapping *mapping);

/* The size that the file may have. The kernel answers a step past it with SIGXFSZ. */
uint64_t rdmux_page_file_limit(void);
int rdmux_page_file_grow(struct rdmux_page_file *file, uint64_t size);

/* Gives the memory back. The range reads as zeros afterwards. */
void rdmux_page_file_discard(int file, uint64_t offset, uint64_t length);
bool rdmux_page_file_is_held(int file, uint64_t offset, uint64_t length);

/* Maps the file over the span's addresses, in this process but not in its children. */
int rdmux_page_file_map(int file, struct rdmux_span span, int protection);

/* Maps the span's offsets for the engine, anywhere. Returns the address, or 0. */
uintptr_t rdmux_page_file_alias(int file, struct rdmux_span span);

int rdmux_page_file_write(int file, struct rdmux_span span);
int rdmux_page_file_read(int file, struct rdmux_span span);

/* For one step of a move. Writes only the pages that @pagemap shows to be present or swapped. */
int rdmux_page_file_write_touched(int file, struct rdmux_span span, int pagemap);

/* Reads into fresh memory, skipping holes. Returns the number of bytes read, or -errno. */
long rdmux_page_file_read_touched(int file, struct rdmux_span span);

#endif
