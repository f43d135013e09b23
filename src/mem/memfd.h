/*
 * memfd.h: memory that is shareable as it is: a MAP_SHARED mapping of a file that has no name.
 *
 * Peers open the program's own descriptor through /proc, so we keep none. A named file is left out,
 * because closing it would drop the locks that a peer has on it. Safe from any thread.
 */
#ifndef RDMUX_MEM_MEMFD_H
#define RDMUX_MEM_MEMFD_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct rdmux_memfd {
	uint64_t inode; /* 0 for none */
	uint32_t device;
	int32_t fd;
};

/* Returns how many of the bytes, from the first on, are in one at *offset; or 0. Keeps errno. */
uint64_t rdmux_memfd_find(const uint8_t *start, uint64_t length, struct rdmux_memfd *memfd,
			  uint64_t *offset);
/* A descriptor of a peer's, to be closed at once, and the size of its pages; or negative. */
int rdmux_memfd_open(pid_t pid, const struct rdmux_memfd *memfd, bool writable,
		     uint64_t *page_size);

#endif
