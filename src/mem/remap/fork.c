/*
 * fork.c: gives a child private copies of the shared pages.
 *
 * The copies are made before the fork, because afterwards the parent is already writing again.
 * The shared mappings are not inherited, and the child moves the copies into their place. That is
 * too late for pages that the child may use on its way to our handler. Those are private across the
 * fork, and the parent then merges what it changed into the file, where peers may have written too.
 * Another thread would see old bytes meanwhile, so among threads that is kept to the caller's
 * stack.
 */
#include <string.h>
#include <sys/auxv.h>

#include "mem/remap/move.h"
#include "mem/remap/state.h"
#include "util/log.h"
#include "util/system.h"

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
	uint8_t advice;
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

static int freeze(const struct rdmux_hazards *hazards, const struct rdmux_mapping *mapping)
{
	struct rdmux_span span = rdmux_span_of(mapping);

	/* No page is absent from a private copy, so write protection is enough for it too. */
	return rdmux_hazards_call_for_guard(hazards, mapping, span)
		       ? rdmux_guard_freeze(span, false)
		       : -1;
}

static int make_private(const struct rdmux_hazards *hazards, struct rdmux_fork_copy *copy)
{
	int file = rdmux_sharing->file.descriptor;
	struct rdmux_span span = rdmux_span_of(&copy->mapping);
	struct rdmux_span before = bytes_of(copy);
	uintptr_t second = rdmux_system_allocate(span.length);

	if (!second)
		return -ENOMEM;
	copy->locked = rdmux_move_is_locked(span);

	int guard = freeze(hazards, &copy->mapping);
	int err = rdmux_page_file_read(file, before);

	if (!err) {
		memcpy(rdmux_system_pointer(second), rdmux_system_pointer(before.start),
		       span.length);
		err = rdmux_move_into_place(second, span, copy->mapping.protection);
	}
	rdmux_guard_thaw(guard, span);
	if (err)
		rdmux_system_unmap(second, span.length);
	return err;
}

static bool is_needed_early(const struct rdmux_hazards *hazards, struct rdmux_span span)
{
	if (rdmux_stack_is_live(span, FRAME_MARGIN) || rdmux_stack_holds_thread_data(span))
		return true;

	/*
	 * Handlers that came before ours use the program's variables and heap, and glibc resets
	 * each FILE, which may lie in memory that was freed while registered.
	 */
	bool in_image_or_heap = span.start + span.length > getauxval(AT_PHDR) &&
				span.start < (uintptr_t)syscall(SYS_brk, 0L);

	return in_image_or_heap && span.length <= LARGEST_PRECAUTION && !hazards->threads &&
	       !hazards->pinned;
}

static int add_copy(const struct rdmux_hazards *hazards, const struct rdmux_mapping *mapping,
		    uint8_t advice)
{
	struct rdmux_span span = rdmux_span_of(mapping);
	struct rdmux_fork_copy *copy =
		rdmux_system_pointer(rdmux_system_allocate(rdmux_system_page_size() + span.length));

	if (!copy)
		return -ENOMEM;
	copy->mapping = *mapping;
	copy->advice = advice;

	long result = 0;

	if (!(advice & RDMUX_ADVICE_WIPE_ON_FORK)) {
		copy->live = (mapping->protection & PROT_WRITE) && is_needed_early(hazards, span);
		result = copy->live ? make_private(hazards, copy)
				    : rdmux_page_file_read_touched(rdmux_sharing->file.descriptor,
								   bytes_of(copy));
	}
	if (result < 0) {
		free_copy(copy);
		return (int)result;
	}
	copy->next = rdmux_sharing->fork_copies;
	rdmux_sharing->fork_copies = copy;
	return 0;
}

/*
 * Pages that were released among threads, and so could not move back, may hold any part of the heap
 * by now. A private mapping of the file takes their place in one step, which loses no store, and
 * which fork then copies with the rest. Its hold keeps their offsets from being used again.
 */
static bool detach(struct rdmux_extent *extent, const struct rdmux_mapping *mapping)
{
	struct rdmux_span span = rdmux_span_of(mapping);
	bool locked = rdmux_move_is_locked(span);
	RDMUX_SCOPED int hold =
		rdmux_share_hold(rdmux_sharing->file.descriptor, span.file_offset, span.length);

	if (hold < 0 || syscall(SYS_mmap, span.start, span.length, (long)mapping->protection,
				(long)(MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE), (long)hold,
				span.file_offset) == -1)
		return false;
	rdmux_move_advise(span, mapping->protection, extent->advice);
	if (locked)
		rdmux_move_lock(span);
	extent->lent = true;
	extent->detached = true;
	return true;
}

static bool may_detach(const struct rdmux_hazards *hazards, const struct rdmux_extent *extent)
{
	if (extent->references || hazards->pinned || extent->advice & RDMUX_ADVICE_WIPE_ON_FORK)
		return false;
	return extent->detached || !extent->lent ||
	       !rdmux_page_file_is_held(rdmux_sharing->file.descriptor, extent->span.file_offset,
					extent->span.length);
}

/* Deals with each extent that @mapping shows to the program, and not to the engine or a peer. */
static int prepare_mapping(const struct rdmux_hazards *hazards, const struct rdmux_mapping *mapping)
{
	struct rdmux_extents *extents = &rdmux_sharing->extents;
	uintptr_t shift = mapping->start - mapping->file_offset, position = mapping->start;
	int err = 0;

	if (!rdmux_page_file_backs(&rdmux_sharing->file, mapping))
		return 0;
	for (size_t i = rdmux_extents_find(extents, mapping->file_offset);
	     !err && i < extents->count && position < mapping->end; i++) {
		struct rdmux_extent *extent = &extents->at[i];

		if (!rdmux_extent_is_in_place(extent, mapping))
			break;

		struct rdmux_mapping part = rdmux_mapping_part(
			mapping, position, shift + rdmux_extents_reach(extents, i));

		position = part.end;
		if (extent->advice & RDMUX_ADVICE_DONT_FORK ||
		    (may_detach(hazards, extent) && detach(extent, &part)))
			continue;
		err = add_copy(hazards, &part, extent->advice);
	}
	return err;
}

static int prepare_aside(void *unused)
{
	const struct rdmux_hazards hazards = rdmux_hazards_assess();
	RDMUX_WALK(walk, 0, UINTPTR_MAX);
	struct rdmux_mapping mapping;
	int err = 0;

	while (!err && (err = rdmux_mappings_next(&walk, &mapping)) > 0)
		err = prepare_mapping(&hazards, &mapping);
	return err;
}

/* Reads whole stack frames, red zones and all. */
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

static int share_again(const struct rdmux_hazards *hazards, const struct rdmux_fork_copy *copy)
{
	int file = rdmux_sharing->file.descriptor;
	struct rdmux_span span = rdmux_span_of(&copy->mapping);

	if (span.file_offset + span.length > rdmux_page_file_limit())
		return -EFBIG;

	int guard = freeze(hazards, &copy->mapping);
	int err = write_changes(file, span, rdmux_system_pointer(bytes_of(copy).start));

	if (!err)
		err = rdmux_page_file_map(file, span, copy->mapping.protection);
	rdmux_guard_thaw(guard, span);
	rdmux_move_finish(span, copy->mapping.protection, copy->advice);
	if (copy->locked)
		rdmux_move_lock(span);
	return err;
}

static int parent_aside(void *unused)
{
	const struct rdmux_hazards hazards = rdmux_hazards_assess();
	int last_err = 0;

	for (struct rdmux_fork_copy *copy; (copy = rdmux_sharing->fork_copies);) {
		int err = copy->live ? share_again(&hazards, copy) : 0;

		rdmux_sharing->fork_copies = copy->next;
		if (err)
			last_err = err;
		free_copy(copy);
	}
	return last_err;
}

static void run_aside(int (*work)(void *unused), const char *consequence)
{
	rdmux_keep_errno();
	int err = rdmux_sharing && rdmux_sharing->extents.count
			  ? rdmux_stack_call_aside(&rdmux_sharing->stack, work, NULL)
			  : 0;

	if (err)
		rdmux_complain("fork: %s: %s", consequence, strerror(-err));
}

void rdmux_share_fork_prepare(void)
{
	run_aside(prepare_aside, "the child will lack registered memory that could not be copied");
}

void rdmux_share_fork_parent(void)
{
	run_aside(parent_aside, "some registered memory could not be shared with peers again");
}

static bool adopt(const struct rdmux_fork_copy *copy)
{
	struct rdmux_span span = rdmux_span_of(&copy->mapping);

	if (copy->live ||
	    rdmux_move_into_place(bytes_of(copy).start, span, copy->mapping.protection))
		return false;
	rdmux_move_advise(span, copy->mapping.protection, copy->advice);
	if (copy->advice & RDMUX_ADVICE_WIPE_ON_FORK)
		rdmux_system_advise(span.start, span.length, MADV_WIPEONFORK);
	return true;
}

void rdmux_share_fork_child(void)
{
	for (struct rdmux_fork_copy *copy; rdmux_sharing && (copy = rdmux_sharing->fork_copies);) {
		rdmux_sharing->fork_copies = copy->next;
		if (adopt(copy))
			rdmux_system_unmap((uintptr_t)copy, rdmux_system_page_size());
		else
			free_copy(copy);
	}
	rdmux_share_forget();
}
