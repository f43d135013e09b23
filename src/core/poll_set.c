#include "core/poll_set.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "runtime/watch.h"
#include "util/descriptor.h"
#include "util/segment.h"
#include "util/system.h"

/* By the set's clock: a source is polled if rung again so soon, until it is idle so long. */
#define HOT 16
#define COLD 128
/* The first finds what came last, and the second that nothing is left. */
#define ROUNDS_BEFORE_SLEEP 2

struct rdmux_poll_set rdmux_poll_sets[RDMUX_POLL_SETS];
_Atomic uint32_t rdmux_sets_in_use = RDMUX_ENGINE_SET;
struct rdmux_doorbells *_Atomic rdmux_own_doorbells;
int rdmux_doorbells_file = -1;

/* Polls read the doorbells with no lock, so they keep their address. -1 maps blank memory. */
static int map_doorbells(int fd)
{
	struct rdmux_doorbells *mapped =
		rdmux_sparse_map(sizeof(*mapped), PROT_READ | PROT_WRITE, fd, 0);

	if (!mapped)
		return -errno;
	if (!rdmux_own_doorbells) {
		for (unsigned index = 0; index < RDMUX_POLL_SETS; index++)
			rdmux_list_init(&rdmux_poll_sets[index].ready);
		rdmux_own_doorbells = mapped;
	} else if (rdmux_system_remap((uintptr_t)mapped, sizeof(*mapped),
				      (uintptr_t)rdmux_own_doorbells)) {
		munmap(mapped, sizeof(*mapped));
		return -ENOMEM;
	}
	for (unsigned index = 0; index < RDMUX_POLL_SETS; index++)
		rdmux_poll_sets[index].asleep = false;
	return 0;
}

int rdmux_doorbells_create(void)
{
	rdmux_doorbells_file =
		rdmux_segment_create("rdmux-doorbells", sizeof(struct rdmux_doorbells));
	return rdmux_doorbells_file < 0 ? rdmux_doorbells_file
					: map_doorbells(rdmux_doorbells_file);
}

void rdmux_doorbells_destroy(void)
{
	if (rdmux_doorbells_file >= 0)
		map_doorbells(-1);
	rdmux_descriptor_close(rdmux_doorbells_file);
	rdmux_doorbells_file = -1;
}

unsigned rdmux_poll_set_take(void)
{
	unsigned best = 1;

	for (unsigned index = 2; index < RDMUX_POLL_SETS; index++)
		if (rdmux_poll_sets[index].users < rdmux_poll_sets[best].users)
			best = index;
	rdmux_poll_sets[best].users++;
	/* Nobody has polled it yet. */
	if (!(atomic_fetch_or(&rdmux_sets_in_use, 1u << best) >> best & 1)) {
		rdmux_duty |= 1u << best;
		rdmux_poll_sets_sleep(1u << best);
	}
	return best;
}

void rdmux_poll_set_put(unsigned index)
{
	if (index)
		rdmux_poll_sets[index].users--;
}

static void make_ready(struct rdmux_source *source)
{
	struct rdmux_poll_set *set = source->set;

	if (rdmux_list_empty(&source->ready))
		rdmux_list_append(&set->ready, &source->ready);
	if (!rdmux_load(&set->busy))
		rdmux_store(&set->busy, true);
}

static void make_unready(struct rdmux_poll_set *set, struct rdmux_source *source)
{
	if (set->cursor == &source->ready)
		set->cursor = source->ready.next;
	rdmux_list_remove(&source->ready);
	if (rdmux_list_empty(&set->ready))
		rdmux_store(&set->busy, false);
}

/* It is served once more after this, which finds what the peer sent without ringing. */
static RDMUX_APART void stop_polling(struct rdmux_source *source)
{
	source->polled = false;
	rdmux_store(source->doorbell,
		    rdmux_doorbell_number((unsigned)(source->set - rdmux_poll_sets), source->bit));
	atomic_thread_fence(memory_order_seq_cst);
}

void rdmux_source_wake(struct rdmux_source *source)
{
	make_ready(source);
	if (source->set->asleep)
		rdmux_watches_wake_by(0);
}

int rdmux_source_add(struct rdmux_source *source, unsigned index)
{
	struct rdmux_poll_set *set = &rdmux_poll_sets[index];

	if (!set->by_bit &&
	    !(set->by_bit = calloc(RDMUX_DOORBELL_BITS, sizeof(struct rdmux_source *))))
		return -ENOMEM;
	source->set = set;
	source->bit = set->next_bit++ % RDMUX_DOORBELL_BITS;
	source->next_with_bit = set->by_bit[source->bit];
	source->last_busy = set->clock - COLD;
	set->by_bit[source->bit] = source;
	rdmux_list_init(&source->ready);
	stop_polling(source);
	return 0;
}

void rdmux_source_remove(struct rdmux_source *source)
{
	struct rdmux_poll_set *set = source->set;

	if (!set)
		return;

	struct rdmux_source **place = &set->by_bit[source->bit];

	while (*place != source)
		place = &(*place)->next_with_bit;
	*place = source->next_with_bit;
	make_unready(set, source);
	source->set = NULL;
}

static void rung(unsigned index, unsigned bit)
{
	struct rdmux_poll_set *set = &rdmux_poll_sets[index];

	for (struct rdmux_source *source = set->by_bit ? set->by_bit[bit] : NULL; source;
	     source = source->next_with_bit) {
		if (set->clock - source->last_busy <= HOT && !set->asleep && !source->polled) {
			source->polled = true;
			rdmux_store(source->doorbell, 0);
		}
		source->last_busy = set->clock;
		make_ready(source);
	}
}

static RDMUX_APART void answer_doorbell(unsigned index)
{
	rdmux_doorbell_collect(rdmux_own_doorbell(index), rung, index);
}

/* Those whose turn has not come go first next time. */
static RDMUX_APART void rotate(struct rdmux_poll_set *set)
{
	if (set->cursor == &set->ready)
		return;
	rdmux_list_remove(&set->ready);
	rdmux_list_append(set->cursor, &set->ready);
}

unsigned rdmux_poll_set_serve(unsigned index, bool thorough)
{
	struct rdmux_poll_set *set = &rdmux_poll_sets[index];
	unsigned served = 0;
	int budget = RDMUX_BATCH;

	if (rdmux_doorbell_has_rung(rdmux_own_doorbell(index)))
		answer_doorbell(index);
	for (struct rdmux_list *node = set->ready.next; node != &set->ready; node = set->cursor) {
		struct rdmux_source *source = rdmux_container_of(node, struct rdmux_source, ready);

		set->cursor = node->next;

		int done = source->serve(source, thorough || !source->polled);

		if (done > 0) {
			served |= RDMUX_SERVED_SOME;
			source->last_busy = ++set->clock;
			if (rdmux_unlikely((budget -= done) <= 0)) {
				rotate(set);
				break;
			}
		} else if (rdmux_unlikely(done)) {
			served |= RDMUX_SERVED_ESCALATE;
		} else if (!source->polled) {
			if (source->set == set)
				make_unready(set, source);
		} else if (rdmux_unlikely(set->clock - source->last_busy > COLD)) {
			stop_polling(source);
		}
	}
	return served;
}

RDMUX_APART bool rdmux_poll_sets_serve(uint32_t sets)
{
	bool worked = false;

	rdmux_for_each_set(index, sets)
		worked |= rdmux_poll_set_has_work(index) && rdmux_poll_set_serve(index, true);
	return worked;
}

/* Sequentially consistent, as is a peer's ringing. */
static void set_asleep(unsigned index, bool asleep)
{
	if (rdmux_poll_sets[index].asleep == asleep)
		return;
	rdmux_poll_sets[index].asleep = asleep;
	atomic_store(&rdmux_own_doorbell(index)->asleep, asleep);
	if (!index)
		atomic_store(&rdmux_own_doorbell(RDMUX_LINK_DOORBELL)->asleep, asleep);
}

void rdmux_poll_sets_sleep(uint32_t sets)
{
	rdmux_for_each_set(index, sets) {
		set_asleep(index, true);
		rdmux_list_for_each(node, &rdmux_poll_sets[index].ready) {
			struct rdmux_source *source =
				rdmux_container_of(node, struct rdmux_source, ready);

			if (source->polled)
				stop_polling(source);
		}
	}
}

bool rdmux_poll_sets_drain(uint32_t sets)
{
	bool quiet = true;

	for (unsigned round = 0; round < ROUNDS_BEFORE_SLEEP && rdmux_poll_sets_serve(sets);
	     round++)
		;
	rdmux_for_each_set(index, sets)
		quiet &= !rdmux_poll_set_has_work(index);
	return quiet;
}

void rdmux_poll_sets_rouse(uint32_t sets)
{
	rdmux_for_each_set(index, sets)
		set_asleep(index, false);
}
