#include "mem/remap/move.h"

#include "mem/hazard.h"
#include "mem/table.h"
#include "runtime/engine.h"
#include "util/clock.h"

#define PEER_TIMEOUT (100 * RDMUX_MILLISECOND)
/* After a pause this long, the next lets those who waited for the lock wake up and have a turn. */
#define LONG_PAUSE RDMUX_MILLISECOND
#define TURN_OF_OTHERS (200 * RDMUX_MICROSECOND)

static uint64_t began, earliest_next;

static void tell_peers(bool moving)
{
	if (rdmux_own_table.table)
		atomic_store(&rdmux_own_table.table->moving_pages, moving);
}

/* A store by cross-memory attach, through a region that overlaps the pages, would be lost. */
bool rdmux_pause_begin(void)
{
	if (rdmux_now() < earliest_next)
		syscall(SYS_nanosleep, &(struct timespec){ .tv_nsec = TURN_OF_OTHERS }, NULL);
	rdmux_engine_lock();
	began = rdmux_now();
	tell_peers(true);
	for (unsigned round = 0; rdmux_upcalls.peers_use(RDMUX_MARK_CMA, RDMUX_MARK_CMA); round++) {
		if (rdmux_now() - began > PEER_TIMEOUT) {
			rdmux_pause_end();
			return false;
		}
		rdmux_back_off(round);
	}
	return true;
}

void rdmux_pause_end(void)
{
	uint64_t now = rdmux_now();

	earliest_next = now - began > LONG_PAUSE ? now + TURN_OF_OTHERS : 0;
	tell_peers(false);
	rdmux_engine_unlock();
}
