/* direct_peer.c: sets up and takes down the direct path to one peer. */
#include <errno.h>

#include "core/direct.h"
#include "util/descriptor.h"
#include "util/settings.h"

_Static_assert(RDMUX_HAZARD_SLOTS * sizeof(struct rdmux_hazard_slot) +
			       sizeof(struct rdmux_assist) <=
		       RDMUX_SHM_ANNEX_BYTES,
	       "the annex has the slots, and then the part that is on offer");

/* Reading the generation shows both that the kernel allows it and that the pid is the peer's. */
static bool probe_cma(const struct rdmux_direct *direct, uint64_t generation)
{
	uint64_t found = 0;
	struct iovec here = { &found, sizeof(found) };
	struct iovec there = { (void *)(uintptr_t)direct->peer.table->probe_address,
			       sizeof(found) };

	bool refused = direct->pid && process_vm_readv(direct->pid, &here, 1, &there, 1, 0) < 0;

	if (found != generation)
		atomic_store(direct->cma_error, refused ? errno : ESRCH);
	return found == generation;
}

void rdmux_direct_open(struct rdmux_direct *direct, struct rdmux_shm_conn *shm)
{
	direct->our_hazards = (struct rdmux_hazard_slot *)(void *)shm->ours->annex;
	direct->their_hazards = (struct rdmux_hazard_slot *)(void *)shm->theirs->annex;
	rdmux_views_open(&direct->views, shm->their_pages);
	direct->pid = shm->pid;
	if (rdmux_settings()->direct != RDMUX_DIRECT_NONE &&
	    !rdmux_table_map(shm->their_table, &direct->peer))
		atomic_store(&direct->cma, probe_cma(direct, shm->conn.peer.generation));
	rdmux_descriptor_close(shm->their_table);
	shm->their_table = shm->their_pages = -1;
}

void rdmux_direct_close(struct rdmux_direct *direct)
{
	if (!direct->our_hazards)
		return;
	rdmux_views_close(&direct->views);
	rdmux_table_unmap(&direct->peer);
}

bool rdmux_hazards_have(const struct rdmux_hazard_slot *slots, uint64_t mask, uint64_t value)
{
	for (unsigned i = 0; slots && i < RDMUX_HAZARD_SLOTS; i++) {
		uint64_t mark = atomic_load(&slots[i].mark);

		if (mark && (mark & mask) == value)
			return true;
	}
	return false;
}

void rdmux_direct_add_counts(const struct rdmux_direct *direct, struct rdmux_counters *counters)
{
	for (unsigned i = 0; direct->our_hazards && i < RDMUX_HAZARD_SLOTS; i++) {
		for (unsigned front_end = 0; front_end < RDMUX_FRONT_ENDS; front_end++) {
			const struct rdmux_direct_count *ours =
				direct->our_hazards[i].counts[front_end];
			const struct rdmux_direct_count *theirs =
				direct->their_hazards[i].counts[front_end];
			struct rdmux_count *sums = counters->of[front_end];

			for (unsigned path = 0; path <= RDMUX_PATH_CMA; path++) {
				sums[path].operations += ours[path].operations;
				sums[path].bytes_sent += ours[path].written + theirs[path].read;
				sums[path].bytes_received += ours[path].read + theirs[path].written;
			}
		}
	}
}
