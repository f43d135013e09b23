/*
 * fork.c: gives a child private copies of the shared pages.
 *
 * The copies are made before the fork, because afterwards the parent is already writing again.
 * The shared mappings are not inherited, and the child moves the copies into their place. That is
 * too late for pages that the child may use on its way to our handler. Those are private across the
 * fork, and the parent then merges what it changed into the file, where peers may have written too.
 */
#include <string.h>
#include <sys/auxv.h>

#include "engine/memory/share/guard.h"
#include "engine/memory/share/move.h"
#include "engine/memory/share/state.h"
#include "engine/memory/share/system.h"
#include "util/log.h"

/* Stack that fork and its other handlers may use below ours. */
#define FRAME_MARGIN ((size_t)256 * 1024)

/* Above this a range is taken for a buffer, and not worth a second copy as a precaution. */
#define LARGEST_PRECAUTION ((size_t)64 << 20)

/* Fills the first page of a mapping; the copied bytes follow. */
struct rdmux_fork_copy {
	struct rdmux_fork_copy *next;
	struct rdmux_mapping mapping;
	bool live; /* the program runs on a second copy, and this one shows what it changed */
	bool locked;
};

struct fork_step {
	struct rdmux_share_state *state;
	struct rdmux_hazards hazards;
	int err;
};

/* The copied bytes, and where in the file they came from. */
static struct rdmux_span bytes_of(const struct rdmux_fork_copy *copy)
{
	struct rdmux_span span = rdmux_span_of(&copy->mapping);

	span.start = (uintptr_t)copy + rdmux_system_page_size();
	return span;
}

static void free_copy(struct rdmux_fork_copy *copy)
{
	rdmux_system_unmap((uintptr_t)copy, rdmux_system_page_size() + bytes_of(copy).length);
}

static int put_in_place(uintptr_t bytes, const struct rdmux_mapping *mapping)
{
	size_t length = mapping->end - mapping->start;
	int err = rdmux_system_protect(bytes, length, mapping->protection);

	return err ? err : rdmux_system_remap(bytes, length, mapping->start);
}

static int freeze(const struct fork_step *step, const struct rdmux_mapping *mapping)
{
	struct rdmux_span span = rdmux_span_of(mapping);

	/* No page is absent from a private copy, so write protection is enough for it too. */
	return rdmux_hazards_call_for_guard(&step->hazards, mapping, span)
		       ? rdmux_guard_freeze(span, false)
		       : -1;
}

static int make_private(const struct fork_step *step, struct rdmux_fork_copy *copy)
{
	int file = step->state->file.descriptor;
	struct rdmux_span span = rdmux_span_of(&copy->mapping);
	struct rdmux_span before = bytes_of(copy);
	uintptr_t second = rdmux_system_allocate(span.length, RDMUX_READ_WRITE);

	if (!second)
		return -ENOMEM;
	copy->locked = rdmux_move_is_locked(span);

	int guard = freeze(step, &copy->mapping);
	int err = rdmux_page_file_read(file, before);

	if (!err) {
		memcpy(rdmux_system_pointer(second), rdmux_system_pointer(before.start),
		       span.length);
		err = put_in_place(second, &copy->mapping);
	}
	rdmux_guard_thaw(guard, span);
	if (err)
		rdmux_system_unmap(second, span.length);
	return err;
}

static bool is_needed_early(const struct rdmux_hazards *hazards, struct rdmux_span span)
{
	if (rdmux_stack_is_live(span, hazards->frame, FRAME_MARGIN) ||
	    rdmux_stack_holds_thread_data(span))
		return true;

	/*
	 * Other handlers use the program's variables and heap, and glibc resets each FILE, which
	 * may lie in memory that was freed while registered.
	 */
	bool in_image_or_heap = span.start + span.length > getauxval(AT_PHDR) &&
				span.start < (uintptr_t)syscall(SYS_brk, 0L);

	return in_image_or_heap && span.length <= LARGEST_PRECAUTION &&
	       !rdmux_hazards_objection(hazards, RDMUX_SHARE_IF_SAFE);
}

static int add_copy(const struct fork_step *step, const struct rdmux_mapping *mapping)
{
	struct rdmux_share_state *state = step->state;
	struct rdmux_span span = rdmux_span_of(mapping);
	struct rdmux_fork_copy *copy = rdmux_system_pointer(
		rdmux_system_allocate(rdmux_system_page_size() + span.length, RDMUX_READ_WRITE));

	if (!copy)
		return -ENOMEM;
	copy->mapping = *mapping;
	copy->live = (mapping->protection & PROT_WRITE) && is_needed_early(&step->hazards, span);

	long result =
		copy->live ? make_private(step, copy)
			   : rdmux_page_file_read_touched(state->file.descriptor, bytes_of(copy));

	if (result < 0) {
		free_copy(copy);
		return (int)result;
	}
	copy->next = state->fork_copies;
	state->fork_copies = copy;
	return 0;
}

/* True for the program's own mapping of a piece; false for an alias or a peer's view. */
static bool is_in_place(const struct rdmux_share_state *state, const struct rdmux_mapping *mapping)
{
	size_t index = rdmux_pieces_find(&state->pieces, mapping->file_offset);

	if (!rdmux_page_file_backs(&state->file, mapping) || index == state->pieces.count)
		return false;

	const struct rdmux_span *span = &state->pieces.at[index].span;

	return mapping->start - mapping->file_offset == span->start - span->file_offset;
}

static void prepare_aside(void *argument)
{
	struct fork_step *step = argument;
	struct rdmux_mappings walk;
	struct rdmux_mapping mapping;
	int err = rdmux_mappings_open(&walk, 0, UINTPTR_MAX);

	while (!err && (err = rdmux_mappings_next(&walk, &mapping)) > 0)
		err = is_in_place(step->state, &mapping) ? add_copy(step, &mapping) : 0;
	rdmux_mappings_close(&walk);
	step->err = err;
}

/* Reads whole frames, red zones and all. */
__attribute__((no_sanitize("address", "thread"))) static int
write_changes(int file, struct rdmux_span span, const uint8_t *before)
{
	const uint8_t *now = rdmux_system_pointer(span.start);
	int err = 0;

	for (size_t first = 0, end = 0; !err && first < span.length; first = ++end) {
		while (end < span.length && now[end] != before[end])
			end++;
		if (end > first)
			err = rdmux_page_file_write(
				file, (struct rdmux_span){ span.start + first, end - first,
							   span.file_offset + first });
	}
	return err;
}

static int share_again(const struct fork_step *step, const struct rdmux_fork_copy *copy)
{
	int file = step->state->file.descriptor;
	struct rdmux_span span = rdmux_span_of(&copy->mapping);

	if (span.file_offset + span.length > rdmux_page_file_limit())
		return -EFBIG;

	int guard = freeze(step, &copy->mapping);
	int err = write_changes(file, span, rdmux_system_pointer(bytes_of(copy).start));

	if (!err)
		err = rdmux_page_file_map(file, span, copy->mapping.protection);
	rdmux_guard_thaw(guard, span);
	if (copy->locked)
		rdmux_move_lock(span);
	return err;
}

static struct rdmux_fork_copy *take_copy(struct rdmux_share_state *state)
{
	struct rdmux_fork_copy *copy = state->fork_copies;

	if (copy)
		state->fork_copies = copy->next;
	return copy;
}

static void parent_aside(void *argument)
{
	struct fork_step *step = argument;

	for (struct rdmux_fork_copy *copy; (copy = take_copy(step->state));) {
		int err = copy->live ? share_again(step, copy) : 0;

		if (err)
			step->err = err;
		free_copy(copy);
	}
}

static void run_aside(void (*work)(void *), const char *consequence)
{
	struct fork_step step = { .state = rdmux_share_state() };
	int saved_errno = errno;

	if (!step.state || !step.state->pieces.count)
		return;
	step.hazards = rdmux_hazards_assess((uintptr_t)__builtin_frame_address(0));
	rdmux_stack_call_aside(&step.state->stack, work, &step);
	if (step.err)
		rdmux_complain("fork: %s: %s", consequence, strerror(-step.err));
	errno = saved_errno;
}

void rdmux_share_fork_prepare(void)
{
	run_aside(prepare_aside, "the child will lack registered memory that could not be copied");
}

void rdmux_share_fork_parent(void)
{
	run_aside(parent_aside, "some registered memory could not be shared with peers again");
}

static void forget_shares(struct rdmux_share_state *state)
{
	rdmux_list_for_each(node, &state->records) {
		struct rdmux_share_record *record =
			rdmux_container_of(node, struct rdmux_share_record, node);

		record->share.alias = NULL;
		record->moved = 0;
		rdmux_list_remove(node);
	}
	for (size_t i = 0; i < state->pieces.count; i++)
		if (state->pieces.at[i].parked)
			rdmux_system_unmap(state->pieces.at[i].parked,
					   state->pieces.at[i].span.length);
	state->pieces.count = 0;
	state->pieces_waiting = false;
	state->run_count = 0;
	rdmux_page_file_close(&state->file);
}

void rdmux_share_fork_child(void)
{
	struct rdmux_share_state *state = rdmux_share_state();

	rdmux_share_note_helper(false);
	if (!state)
		return;
	for (struct rdmux_fork_copy *copy; (copy = take_copy(state));) {
		if (!copy->live && !put_in_place(bytes_of(copy).start, &copy->mapping))
			rdmux_system_unmap((uintptr_t)copy, rdmux_system_page_size());
		else
			free_copy(copy);
	}
	forget_shares(state);
}
