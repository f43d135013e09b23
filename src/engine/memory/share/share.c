/* share.c: acquiring and releasing shares. */
#include "engine/memory/share.h"

#include "engine/memory/share/move.h"
#include "engine/memory/share/state.h"
#include "engine/memory/share/system.h"
#include "util/clock.h"

#define NO_MEMORY "there is no memory or address space left for it"

struct acquisition {
	struct rdmux_share_request request;
	struct rdmux_share_survey survey;
	struct rdmux_share_record *record;
	const char *why;
	int err;
};

static struct rdmux_share_state *state;

struct rdmux_share_state *rdmux_share_state(void)
{
	return state;
}

static bool make_state(void)
{
	if (state)
		return true;
	state = rdmux_system_pointer(rdmux_system_allocate(sizeof(*state), RDMUX_READ_WRITE));
	if (!state)
		return false;
	state->file.descriptor = -1;
	state->allocator_is_glibc = rdmux_hazards_allocator_is_glibc();
	rdmux_list_init(&state->records);
	return true;
}

int rdmux_share_file(void)
{
	int err = make_state() ? rdmux_page_file_open(&state->file) : -ENOMEM;

	return err ? err : state->file.descriptor;
}

static void undo_aside(void *frame)
{
	rdmux_share_undo(state, (uintptr_t)frame);
}

void rdmux_share_collect(void)
{
	if (state && state->pieces_waiting)
		rdmux_stack_call_aside(&state->stack, undo_aside, __builtin_frame_address(0));
}

static size_t record_size(size_t run_capacity)
{
	return sizeof(struct rdmux_share_record) + run_capacity * sizeof(struct rdmux_share_run);
}

static struct rdmux_share_record *record_create(size_t length, size_t run_capacity)
{
	struct rdmux_share_record *record = rdmux_system_pointer(
		rdmux_system_allocate(record_size(run_capacity), RDMUX_READ_WRITE));

	if (!record)
		return NULL;
	/* Only a reservation, but with PROT_NONE it would make its neighbour look like a stack. */
	record->share.alias = rdmux_system_pointer(rdmux_system_allocate(length, PROT_READ));
	if (!record->share.alias) {
		rdmux_system_unmap((uintptr_t)record, record_size(run_capacity));
		return NULL;
	}
	record->share.length = length;
	record->share.runs = record->runs;
	record->run_capacity = run_capacity;
	rdmux_list_append(&state->records, &record->node);
	return record;
}

static void record_destroy(struct rdmux_share_record *record)
{
	if (!rdmux_list_empty(&record->node)) {
		rdmux_list_remove(&record->node);
		rdmux_system_unmap((uintptr_t)record->share.alias, record->share.length);
		for (size_t i = 0; i < record->share.run_count; i++)
			rdmux_pieces_unreference(&state->pieces, record->runs[i].file_offset,
						 record->runs[i].length);
		state->run_count -= record->share.run_count;
		state->pieces_waiting = true;
	}
	rdmux_system_unmap((uintptr_t)record, record_size(record->run_capacity));
	rdmux_share_collect();
}

/* Moves @span, a part of the uncut private @mapping, into a new piece, and sets its offset. */
static int add_piece(struct acquisition *job, const struct rdmux_mapping *mapping,
		     struct rdmux_span *span)
{
	const struct rdmux_hazards *hazards = &job->survey.hazards;
	struct rdmux_piece piece = { .span = *span };
	struct rdmux_moved moved = { 0 };
	int err = rdmux_pieces_place(&state->pieces, &piece, rdmux_page_file_limit());

	if (!err)
		err = rdmux_page_file_grow(&state->file, piece.slot_end);
	if (err) {
		job->why = "the page file is full, or would exceed RLIMIT_FSIZE (ulimit -f)";
		return err;
	}
	if (rdmux_stack_is_main(mapping))
		rdmux_stack_extend_below(span->start);

	struct rdmux_move move = {
		.file = state->file.descriptor,
		.span = piece.span,
		.protection = mapping->protection,
		.anonymous = !mapping->inode,
		.threads = hazards->threads,
		.freeze = rdmux_hazards_call_for_guard(hazards, mapping, *span),
		.lock = !state->allocator_is_glibc,
		.insist = job->request.policy == RDMUX_SHARE_ALWAYS,
	};

	err = rdmux_move_in(move, &moved);
	if (err) {
		rdmux_page_file_discard(move.file, piece.span.file_offset, piece.span.length);
		job->why = moved.why;
		return err;
	}
	piece.parked = moved.parked;
	piece.locked_by_us = moved.locked_by_us;
	rdmux_pieces_insert(&state->pieces, &piece);
	*span = piece.span;
	return 0;
}

static int add_run(struct acquisition *job, struct rdmux_span span)
{
	struct rdmux_share *share = &job->record->share;
	size_t start = span.start - job->request.start;

	rdmux_pieces_reference(&state->pieces, span.file_offset, span.length);
	job->record->runs[share->run_count++] = (struct rdmux_share_run){
		.start = start, .length = span.length, .file_offset = span.file_offset
	};
	state->run_count++;
	span.start = (uintptr_t)share->alias + start;
	return rdmux_page_file_map(state->file.descriptor, span, RDMUX_READ_WRITE);
}

/* Takes in the next mapping, which must start by *position, and advances that. */
static int add_mapping(struct acquisition *job, struct rdmux_mappings *walk, uintptr_t *position)
{
	struct rdmux_mapping mapping;

	job->why = "the program changed the range's mappings meanwhile";
	if (rdmux_mappings_next(walk, &mapping) <= 0 || mapping.start > *position ||
	    job->record->share.run_count == job->record->run_capacity)
		return -EFAULT;

	struct rdmux_mapping part = mapping;

	rdmux_mapping_cut(&part, *position, walk->end);
	*position = part.end;

	struct rdmux_span span = rdmux_span_of(&part);
	int err = 0;

	if (!part.shared)
		err = add_piece(job, &mapping, &span);
	else if (!rdmux_page_file_backs(&state->file, &part) ||
		 !rdmux_pieces_cover(&state->pieces, span.file_offset, span.length))
		err = -EFAULT;
	if (err)
		return err;
	job->why = NO_MEMORY;
	return add_run(job, span);
}

static void acquire_aside(void *argument)
{
	struct acquisition *job = argument;
	uintptr_t position = job->request.start;
	struct rdmux_mappings walk;
	int err = rdmux_mappings_open(&walk, position, position + job->request.length);

	job->why = "/proc/self/maps cannot be opened";
	while (!err && position < walk.end)
		err = add_mapping(job, &walk, &position);
	rdmux_mappings_close(&walk);
	job->err = err;
}

static int survey(struct acquisition *job, const uint8_t *start, size_t length,
		  enum rdmux_share_policy policy)
{
	*job = (struct acquisition){
		.request = { (uintptr_t)start, length, policy,
			     (uintptr_t)__builtin_frame_address(0) },
		.why = NO_MEMORY,
	};
	if (!make_state())
		return -ENOMEM;
	return rdmux_share_survey(state, &job->request, &job->survey, &job->why);
}

const char *rdmux_share_obstacle(uint8_t *start, size_t length, enum rdmux_share_policy policy)
{
	struct acquisition job;

	return survey(&job, start, length, policy) ? job.why : NULL;
}

static int acquire(struct acquisition *job)
{
	int err = rdmux_page_file_open(&state->file);

	if (err) {
		job->why = "the page file cannot be made (memfd_create)";
		return err;
	}
	job->record = record_create(job->request.length, job->survey.mapping_count);
	if (!job->record)
		return -ENOMEM;
	rdmux_stack_call_aside(&state->stack, acquire_aside, job);
	if (job->err)
		record_destroy(job->record);
	return job->err;
}

int rdmux_share_acquire(uint8_t *start, size_t length, enum rdmux_share_policy policy,
			struct rdmux_share **share_out, const char **why)
{
	struct acquisition job;

	rdmux_share_collect();

	int err = survey(&job, start, length, policy);

	if (!err)
		err = acquire(&job);
	if (err) {
		*why = job.why;
		return err;
	}
	job.record->moved = policy == RDMUX_SHARE_ALWAYS ? 0 : job.survey.private_bytes;
	job.record->began = rdmux_now();
	*share_out = &job.record->share;
	return 0;
}

void rdmux_share_release(struct rdmux_share *share)
{
	struct rdmux_share_record *record =
		rdmux_container_of(share, struct rdmux_share_record, share);

	if (record->moved)
		rdmux_payoff_record(&state->payoff, record->moved, record->began, rdmux_now());
	record_destroy(record);
}

bool rdmux_share_is_held(const struct rdmux_share *share)
{
	for (size_t i = 0; share->alias && i < share->run_count; i++)
		if (rdmux_page_file_is_held(state->file.descriptor, share->runs[i].file_offset,
					    share->runs[i].length))
			return true;
	return false;
}
