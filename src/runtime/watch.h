/*
 * watch.h: descriptors that the helper thread waits on, level-triggered. Hold the engine lock for
 * every call; the callbacks run under it.
 */
#ifndef RDMUX_RUNTIME_WATCH_H
#define RDMUX_RUNTIME_WATCH_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

#include "util/compiler.h"
#include "util/list.h"

struct rdmux_watch {
	int fd;
	void (*ready)(struct rdmux_watch *watch, uint32_t events); /* may remove and free it */
	/*
	 * Optional. Runs in the child of a fork, which has no watches: it should close the
	 * descriptor, or the parent's death would go unnoticed.
	 */
	void (*inherited)(struct rdmux_watch *watch);

	/* The engine's own. */
	struct rdmux_list node;
	uint32_t events;
};

RDMUX_API int rdmux_watch_add(struct rdmux_watch *watch, uint32_t events);
RDMUX_API void rdmux_watch_change(struct rdmux_watch *watch, uint32_t events);
/* Does not close the descriptor. Harmless after a removal, and for an inherited watch. */
RDMUX_API void rdmux_watch_remove(struct rdmux_watch *watch);

/*
 * For the helper thread. Waiting gives up the lock meanwhile, and then answers the question above.
 * Interrupting it needs no lock.
 */
int rdmux_watches_open(void);
bool rdmux_watches_wait(uint64_t deadline);
void rdmux_watches_interrupt(void);
void rdmux_watches_close(void);

#endif
