/*
 * descriptor.h: descriptors that we keep in a program which does not know of them.
 *
 * The program may have closed 0 to 2, may dup2 onto low numbers, and may close everything and open
 * files of its own. So ours lie high, and carry a mark by which they are known again.
 * Safe from any thread. No call is a cancellation point.
 */
#ifndef RDMUX_UTIL_DESCRIPTOR_H
#define RDMUX_UTIL_DESCRIPTOR_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "util/compiler.h"

/*
 * Each takes over what a call such as socket() has just returned, and returns a descriptor that
 * closes on exec, or -errno. The first is for our own use. The second is for one that the program
 * is given, and only keeps clear of the standard three.
 */
RDMUX_API int rdmux_descriptor_keep(long result);
RDMUX_API int rdmux_descriptor_give(long result);

/* A high copy of a descriptor of the program's, without the mark; or -errno. */
int rdmux_descriptor_copy(int fd);

/* The inode of the socket at @fd, which tells it from whatever has its number later; or 0. */
ino_t rdmux_descriptor_socket(int fd);

/* Has @fd been through rdmux_descriptor_keep, here or in a peer, or through the next call? */
RDMUX_API bool rdmux_descriptor_is_marked(int fd);
/* The mark is the signal of O_ASYNC, so set it only where the program cannot ask for that. */
RDMUX_API void rdmux_descriptor_mark(int fd, bool marked);

/* Writes only if @fd still has the mark. Returns the count or -errno, and keeps errno. */
RDMUX_API ssize_t rdmux_descriptor_write(int fd, const void *bytes, size_t length);

/* Adds 1 to an eventfd that has the mark. */
static inline void rdmux_descriptor_signal(int fd)
{
	rdmux_descriptor_write(fd, &(uint64_t){ 1 }, sizeof(uint64_t));
}

/* Does a number that rdmux_descriptor_keep has returned leave most of `ulimit -n` free? */
bool rdmux_descriptors_are_plenty(int fd);

/*
 * @fd, the lowest of ours, stands for them all from now on; -1 for none. Once it has lost its mark,
 * the program has closed them, and any number may be its own.
 */
void rdmux_descriptors_watch(int fd);
bool rdmux_descriptors_are_lost(void);

/* While they are lost, only if @fd has the mark. Harmless for a negative one. Keeps errno. */
RDMUX_API void rdmux_descriptor_close(int fd);

/* Closes @fd and returns @err, for a function that cannot finish setting it up. */
static inline int rdmux_descriptor_abandon(int fd, int err)
{
	rdmux_descriptor_close(fd);
	return err;
}

#endif
