/*
 * view.h: the parts of a peer's files that are mapped here.
 *
 * Threading: finding is safe from any thread, and what it returns lasts while the finder's hazard
 *            slot names the key. The rest needs the engine lock.
 */
#ifndef RDMUX_CORE_VIEW_H
#define RDMUX_CORE_VIEW_H

#include "mem/table.h"
#include "runtime/task.h"
#include "runtime/timer.h"
#include "util/hash_table.h"
#include "util/lock.h"

struct rdmux_direct;

struct rdmux_views {
	struct rdmux_lock lock;
	int page_file;
	/* Of the page file. Smaller ones stay mapped, as a thread may be using one. */
	struct rdmux_view *_Atomic pages;
	struct rdmux_hash_table of_memfds; /* one for each region, until that goes */
	struct rdmux_task task;
	struct rdmux_timer sweep;
};

void rdmux_views_open(struct rdmux_views *views, int page_file);
void rdmux_views_close(struct rdmux_views *views);
/* Where the mappable part of an entry is, or NULL. The entry was read at @seen of @version. */
uint8_t *rdmux_view_find(struct rdmux_direct *direct, const struct rdmux_entry *entry,
			 const _Atomic uint64_t *version, uint64_t seen);

#endif
