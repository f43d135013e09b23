/* share.c: acquiring and releasing shares. */
#include "mem/share.h"

#include <pthread.h>
#include <stdlib.h>

#include "mem/remap/move.h"
#include "mem/remap/state.h"
#include "runtime/engine.h"
#include "runtime/timer.h"
#include "util/clock.h"
#include "util/segment.h"
#include "util/system.h"

#define NO_MEMORY "there is no memory or address space left for it"

/* The mappings that aliases of more than one run may cost. */
#define ALIAS_RUNS_MAX 4096

/* While extents wait, a timer frees those that the program has unmapped since. */
#define FIRST_LOOK (10 * RDMUX_MILLISECOND)
#define SLOWEST_LOOK (2 * RDMUX_SECOND)

struct rdmux_share_record {
	struct rdmux_share share;
	struct rdmux_list node; /* on no list if it was inherited through fork */
	bool owns_alias;        /* and not its extent */
	uint64_t moved;         /* bytes whose move it has to repay */
	uint64_t began;
	struct rdmux_share_run runs[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int cancel_state; /* of the lock's holder */
struct rdmux_share_state *rdmux_sharing;
static uint64_t look_interval; /* under the engine lock */

void rdmux_share_lock(void)
{
	pthread_mutex_lock(&lock);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
}

void rdmux_share_unlock(void)
{
	int before = cancel_state;

	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(before, NULL);
}

int rdmux_share_start(void)
{
	if (!rdmux_sharing) {
		rdmux_sharing = rdmux_system_pointer(rdmux_system_allocate(sizeof(*rdmux_sharing)));
		if (!rdmux_sharing)
			return -ENOMEM;
		rdmux_sharing->file.descriptor = -1;
		rdmux_sharing->allocator_is_glibc = rdmux_hazards_allocator_is_glibc();
		rdmux_list_init(&rdmux_sharing->records);
	}
	return rdmux_page_file_open(&rdmux_sharing->file);
}

int rdmux_share_file(void)
{
	return rdmux_sharing ? rdmux_sharing->file.descriptor : -1;
}

static void sweep_if_due(bool free_only)
{
	if (rdmux_sharing->extents_waiting && rdmux_now() >= rdmux_sharing->next_sweep)
		rdmux_stack_call_aside(&rdmux_sharing->stack, rdmux_share_sweep, &free_only);
}

/* The share lock comes first, so this can only try it. */
static void look(struct rdmux_timer *timer)
{
	bool waiting = true;

	if (!pthread_mutex_trylock(&lock)) {
		sweep_if_due(true);
		waiting = rdmux_sharing->extents_waiting;
		pthread_mutex_unlock(&lock);
	}
	look_interval = RDMUX_MIN(2 * look_interval, SLOWEST_LOOK);
	if (waiting)
		rdmux_timer_start(timer, look_interval);
}

void rdmux_share_collect(void)
{
	rdmux_share_lock();
	if (rdmux_sharing) {
		rdmux_sharing->next_sweep = 0;
		sweep_if_due(false);
	}
	rdmux_share_unlock();
}

static void look_soon(void)
{
	static struct rdmux_timer timer = { RDMUX_LIST_INIT(timer.node), .fire = look };

	rdmux_engine_guard();
	if (look_interval > FIRST_LOOK || rdmux_list_empty(&timer.node))
		rdmux_timer_start(&timer, look_interval = FIRST_LOOK);
}

static void record_destroy(struct rdmux_share_record *record)
{
	struct rdmux_share *share = &record->share;

	rdmux_list_remove(&record->node);
	if (record->owns_alias) {
		rdmux_system_unmap((uintptr_t)share->alias, share->length);
		rdmux_sharing->alias_runs -= share->run_count;
	}
	for (size_t i = 0; i < share->run_count; i++)
		rdmux_extents_unreference(&rdmux_sharing->extents, record->runs[i].file_offset,
					  record->runs[i].length, share->lent);
	rdmux_stack_call_aside(&rdmux_sharing->stack, rdmux_share_undo, share);
	free(record);
	sweep_if_due(false);
	if (rdmux_sharing->extents_waiting)
		look_soon();
}

/* What is adjacent in the file is one run, however many mappings the program sees. */
static void add_run(struct rdmux_share_request *request, struct rdmux_span span)
{
	struct rdmux_share *share = &request->record->share;
	struct rdmux_share_run *next = &request->record->runs[share->run_count];
	bool extends =
		share->run_count && next[-1].file_offset + next[-1].length == span.file_offset;

	rdmux_extents_reference(&rdmux_sharing->extents, span.file_offset, span.length, extends);
	if (extends) {
		next[-1].length += span.length;
		return;
	}
	*next = (struct rdmux_share_run){ span.start - request->start, span.length,
					  span.file_offset };
	share->run_count++;
}

static int find_slot(struct rdmux_share_request *request, struct rdmux_extent *extent)
{
	int err = rdmux_extents_place(&rdmux_sharing->extents, extent, rdmux_page_file_limit());

	request->why = "the page file is full, or would exceed RLIMIT_FSIZE (ulimit -f)";
	if (err || (err = rdmux_page_file_grow(&rdmux_sharing->file, extent->slot_end)))
		return err;
	request->why = NO_MEMORY;
	extent->alias = rdmux_page_file_alias(rdmux_sharing->file.descriptor, extent->span);
	return extent->alias ? 0 : -ENOMEM;
}

/* Moves @span, a part of the uncut private @mapping, into a new extent. */
static int add_extent(struct rdmux_share_request *request, const struct rdmux_mapping *mapping,
		      struct rdmux_span span)
{
	const struct rdmux_hazards *hazards = &request->hazards;
	struct rdmux_extent extent = { .span = span,
				       .vouched = request->policy != RDMUX_SHARE_WINDOW };
	const char *why = NULL; /* not the request's, which may be in the pages that move */
	int err = find_slot(request, &extent);

	if (err)
		return err;
	if (rdmux_stack_is_main(mapping))
		rdmux_stack_extend_below(span.start);

	struct rdmux_move move = {
		.file = rdmux_sharing->file.descriptor,
		.span = extent.span,
		.protection = mapping->protection,
		.anonymous = !mapping->inode,
		.threads = hazards->threads,
		.freeze = rdmux_hazards_call_for_guard(hazards, mapping, span),
		.lock = !rdmux_sharing->allocator_is_glibc,
		.insist = request->policy != RDMUX_SHARE_VOUCHED_BUFFER,
	};

	err = rdmux_move_in(move, &extent, &why);
	if (err) {
		struct rdmux_span rest =
			rdmux_span_part(move.span, extent.span.length, span.length);

		rdmux_system_unmap(extent.alias + extent.span.length, rest.length);
		rdmux_page_file_discard(move.file, rest.file_offset, rest.length);
		request->why = why;
	}
	if (extent.span.length) {
		rdmux_extents_insert(&rdmux_sharing->extents, &extent);
		add_run(request, extent.span);
	}
	return err;
}

static int add_mapping(struct rdmux_share_request *request, struct rdmux_mappings *walk)
{
	uintptr_t position = walk->position;
	struct rdmux_mapping mapping;

	request->why = "the program changed the range's mappings meanwhile";
	if (rdmux_mappings_adjacent(walk, &mapping) <= 0 || !request->mapping_count--)
		return -EFAULT;

	struct rdmux_mapping part = rdmux_mapping_part(&mapping, position, walk->end);
	struct rdmux_span span = rdmux_span_of(&part);

	if (!mapping.shared)
		return add_extent(request, &mapping, span);
	if (!rdmux_page_file_backs(&rdmux_sharing->file, &mapping) ||
	    !rdmux_extents_cover(&rdmux_sharing->extents, span.file_offset, span.length))
		return -EFAULT;
	add_run(request, span);
	return 0;
}

/* A share within one slot costs no mapping, however many there are. */
static void find_alias(struct rdmux_share_record *record)
{
	struct rdmux_share *share = &record->share;
	uint64_t first = record->runs[0].file_offset;
	const struct rdmux_extent *extent =
		&rdmux_sharing->extents.at[rdmux_extents_find(&rdmux_sharing->extents, first)];

	if (share->run_count == 1 && first + share->length <= extent->slot_end) {
		share->alias =
			rdmux_system_pointer(extent->alias + (first - extent->span.file_offset));
		return;
	}
	if (rdmux_sharing->alias_runs + share->run_count > ALIAS_RUNS_MAX)
		return;

	/* Only a reservation, but with PROT_NONE it would make its neighbour look like a stack. */
	uintptr_t alias = (uintptr_t)rdmux_sparse_map(share->length, PROT_READ, -1, 0);

	for (size_t i = 0; alias && i < share->run_count; i++) {
		const struct rdmux_share_run *run = &record->runs[i];
		struct rdmux_span span = { alias + run->start, run->length, run->file_offset };

		if (rdmux_page_file_map(rdmux_sharing->file.descriptor, span, RDMUX_READ_WRITE)) {
			rdmux_system_unmap(alias, share->length);
			return;
		}
	}
	share->alias = rdmux_system_pointer(alias);
	record->owns_alias = alias;
	rdmux_sharing->alias_runs += alias ? share->run_count : 0;
}

static int acquire_aside(void *argument)
{
	struct rdmux_share_request *request = argument;
	RDMUX_WALK(walk, request->start, request->start + request->length);
	int err = RDMUX_MIN(walk.file, 0);

	request->why = "/proc/self/maps cannot be opened";
	while (!err && walk.position < walk.end)
		err = add_mapping(request, &walk);
	return err;
}

static int acquire(struct rdmux_share_request *request)
{
	request->why = "the program has closed the page file";
	if (rdmux_share_file() < 0)
		return -EBADF;
	sweep_if_due(false);

	int err = rdmux_stack_call_aside(&rdmux_sharing->stack, rdmux_share_survey, request);

	if (err)
		return err;
	request->why = NO_MEMORY;
	if (rdmux_extents_reserve(&rdmux_sharing->extents, 2 * request->mapping_count))
		return -ENOMEM;

	struct rdmux_share_record *record =
		calloc(1, sizeof(*record) + request->mapping_count * sizeof(record->runs[0]));

	if (!record)
		return -ENOMEM;
	record->share.length = request->length;
	record->share.runs = record->runs;
	rdmux_list_append(&rdmux_sharing->records, &record->node);
	request->record = record;
	err = rdmux_stack_call_aside(&rdmux_sharing->stack, acquire_aside, request);
	if (err) {
		record_destroy(record);
		return err;
	}
	find_alias(record);
	if (request->policy == RDMUX_SHARE_VOUCHED_BUFFER)
		record->moved = request->private_bytes;
	record->began = rdmux_now();
	return 0;
}

int rdmux_share_acquire(uint8_t *start, size_t length, enum rdmux_share_policy policy,
			struct rdmux_share **share_out, const char **why)
{
	struct rdmux_share_request request = { .start = (uintptr_t)start,
					       .length = length,
					       .policy = policy };

	rdmux_share_lock();

	int err = acquire(&request);

	rdmux_share_unlock();
	if (err)
		*why = request.why;
	else
		*share_out = &request.record->share;
	return err;
}

void rdmux_share_release(struct rdmux_share *share)
{
	struct rdmux_share_record *record =
		rdmux_container_of(share, struct rdmux_share_record, share);

	rdmux_share_lock();
	if (record->moved)
		rdmux_throttle_record(&rdmux_sharing->throttle, record->moved, record->began,
				      rdmux_now());
	record_destroy(record);
	rdmux_share_unlock();
}

bool rdmux_share_is_held(const struct rdmux_share *share)
{
	for (size_t i = 0; share->lent && i < share->run_count; i++)
		if (rdmux_page_file_is_held(rdmux_sharing->file.descriptor,
					    share->runs[i].file_offset, share->runs[i].length))
			return true;
	return false;
}

void rdmux_share_forget(void)
{
	if (!rdmux_sharing)
		return;
	rdmux_list_for_each(node, &rdmux_sharing->records) {
		struct rdmux_share_record *record =
			rdmux_container_of(node, struct rdmux_share_record, node);

		record->share.alias = NULL;
		record->share.run_count = 0;
		record->owns_alias = false;
		record->moved = 0;
		rdmux_list_remove(node);
	}
	for (size_t i = 0; i < rdmux_sharing->extents.count; i++)
		rdmux_extent_drop_parked(&rdmux_sharing->extents.at[i]);
	rdmux_sharing->extents.count = 0;
	rdmux_sharing->extents.ranges = 0;
	rdmux_sharing->extents_waiting = false;
	rdmux_sharing->alias_runs = 0;
	rdmux_page_file_close(&rdmux_sharing->file);
}
