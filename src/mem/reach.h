/*
 * reach.h: registered memory that the program has since unmapped or protected.
 *
 * An adapter holds the pages, whatever happens to their addresses. We hold only the addresses, and
 * may install no handler for the fault, so a peer's request asks the kernel first.
 * Threading: safe from any thread.
 */
#ifndef RDMUX_MEM_REACH_H
#define RDMUX_MEM_REACH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

enum rdmux_reach {
	RDMUX_REACH_NONE,
	RDMUX_REACH_PLAIN,
	RDMUX_REACH_FORCED, /* it is protected, and only the calls below get through */
};

/*
 * Pages that were in plain reach a moment ago, so that a run of short requests asks only once. It
 * holds only for those that had come by then: a later one may have been sent after an munmap.
 */
struct rdmux_reached {
	uintptr_t start, end;
	bool writable;
};

/* The region goes on for @more after @bytes. */
enum rdmux_reach rdmux_reach_of(struct iovec bytes, size_t more, bool writing,
				struct rdmux_reached *reached);

/* As a debugger would. False if the kernel does not allow it. */
bool rdmux_reach_write(uint8_t *to, const uint8_t *from, size_t length);
bool rdmux_reach_read(uint8_t *to, const uint8_t *from, size_t length);

#endif
