/* direct_peer.c: sets up and takes down the direct path to one peer. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "core/direct.h"
#include "util/descriptor.h"
#include "util/settings.h"
#include "util/sparse.h"

#define SMALLEST_VIEW (UINT64_C(1) << 30)
#define LARGEST_VIEW (UINT64_C(1) << 46)

_Static_assert(RDMUX_HAZARD_SLOTS * sizeof(struct rdmux_hazard_slot) <= RDMUX_SHM_ANNEX_BYTES,
	       "the lanes fit in the annex");

/* Reading the incarnation shows both that the kernel allows it and that the pid is the peer's. */
static bool probe_cma(const struct rdmux_direct *direct, uint64_t incarnation)
{
	uint64_t found = 0;
	struct iovec here = { &found, sizeof(found) };
	struct iovec there = { (void *)(uintptr_t)direct->peer.table->probe_address,
			       sizeof(found) };

	bool refused = direct->pid && process_vm_readv(direct->pid, &here, 1, &there, 1, 0) < 0;

	if (found != incarnation)
		atomic_store(direct->cma_error, refused ? errno : ESRCH);
	return found == incarnation;
}

void rdmux_direct_watch(struct rdmux_direct *direct, uint8_t *their_annex)
{
	direct->their_hazards = (struct rdmux_hazard_slot *)(void *)their_annex;
}

void rdmux_direct_open(struct rdmux_direct *direct, const struct rdmux_shm_extras *extras,
		       uint64_t incarnation)
{
	int table = extras->attachments[RDMUX_ATTACHED_TABLE];

	direct->our_hazards = (struct rdmux_hazard_slot *)(void *)extras->our_annex;
	rdmux_direct_watch(direct, extras->their_annex);
	direct->page_file = extras->attachments[RDMUX_ATTACHED_PAGES];
	direct->pid = extras->pid;
	direct->annexes = extras->annexes;
	if (rdmux_settings()->direct != RDMUX_DIRECT_NONE && !rdmux_table_map(table, &direct->peer))
		atomic_store(&direct->cma, probe_cma(direct, incarnation));
	rdmux_descriptor_close(table);
}

void rdmux_direct_close(struct rdmux_direct *direct)
{
	if (!direct->our_hazards)
		return;
	for (struct rdmux_view *view = direct->view, *smaller; view; view = smaller) {
		smaller = view->smaller;
		munmap(view->start, view->length);
		free(view);
	}
	rdmux_table_unmap(&direct->peer);
	rdmux_descriptor_close(direct->page_file);
}

static struct rdmux_view *map_view(int page_file, uint64_t end)
{
	struct rdmux_view *view = end <= LARGEST_VIEW ? malloc(sizeof(*view)) : NULL;

	if (!view)
		return NULL;
	for (view->length = SMALLEST_VIEW; view->length < end;)
		view->length *= 2;
	view->start = rdmux_sparse_map(view->length, PROT_READ | PROT_WRITE, page_file, 0);
	if (!view->start) {
		free(view);
		return NULL;
	}
	return view;
}

uint8_t *rdmux_direct_widen_view(struct rdmux_direct *direct, uint64_t end)
{
	rdmux_lock(&direct->view_lock);

	struct rdmux_view *old = direct->view, *view = old;

	if (!old || old->length < end) {
		view = map_view(direct->page_file, end);
		if (view) {
			view->smaller = old;
			direct->view = view;
		}
	}
	rdmux_unlock(&direct->view_lock);
	return view ? view->start : NULL;
}

bool rdmux_direct_in_use(const struct rdmux_direct *direct, uint64_t mask, uint64_t value)
{
	for (unsigned i = 0; direct->their_hazards && i < RDMUX_HAZARD_SLOTS; i++) {
		uint64_t mark = atomic_load(&direct->their_hazards[i].mark);

		if (mark && (mark & mask) == value)
			return true;
	}
	return false;
}

static void add_hazard(const struct rdmux_hazard_slot *hazard, bool ours,
		       struct rdmux_counters *counters)
{
	for (unsigned front_end = 0; front_end < RDMUX_FRONT_ENDS; front_end++) {
		for (unsigned path = 0; path <= RDMUX_PATH_CMA; path++) {
			const struct rdmux_direct_count *count = &hazard->counts[front_end][path];
			struct rdmux_count *sum = &counters->of[front_end][path];

			sum->operations += ours ? count->operations : 0;
			sum->bytes_sent += ours ? count->written : count->read;
			sum->bytes_received += ours ? count->read : count->written;
		}
	}
}

void rdmux_direct_add_counts(const struct rdmux_direct *direct, struct rdmux_counters *counters)
{
	for (unsigned i = 0; direct->our_hazards && i < RDMUX_HAZARD_SLOTS; i++) {
		add_hazard(&direct->our_hazards[i], true, counters);
		add_hazard(&direct->their_hazards[i], false, counters);
	}
}
