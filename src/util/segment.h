/* segment.h: shared memory that has no name, and whose size a peer cannot change. */
#ifndef RDMUX_UTIL_SEGMENT_H
#define RDMUX_UTIL_SEGMENT_H

#include <stdbool.h>
#include <stddef.h>

/* A sealed memfd of @size zero bytes, or -errno. */
int rdmux_segment_create(const char *name, size_t size);

/* Maps part of a segment, ours or a peer's. NULL with errno if it is too short or could shrink. */
void *rdmux_segment_map(int fd, size_t offset, size_t length, bool writable);

#endif
