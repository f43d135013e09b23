#include "mem/remap/move.h"

#include "mem/remap/stack.h"
#include "util/segment.h"
#include "util/system.h"

/* Without pagemap every page is copied, touched or not, which is bearable up to here. */
#define LARGEST_BLIND_COPY ((size_t)64 << 20)

bool rdmux_move_is_locked(struct rdmux_span span)
{
	return syscall(SYS_msync, span.start, span.length, MS_ASYNC | MS_INVALIDATE) &&
	       errno == EBUSY;
}

int rdmux_move_lock(struct rdmux_span span)
{
	return (int)rdmux_system_result(
		syscall(SYS_mlock2, span.start, span.length, MLOCK_ONFAULT));
}

/* What moves in one pause, from @offset on. */
static struct rdmux_move step_of(struct rdmux_move move, size_t offset)
{
	move.span = rdmux_span_part(move.span, offset,
				    RDMUX_MIN(move.span.length, offset + RDMUX_MOVE_STEP));
	move.parked += move.parked ? offset : 0;
	return move;
}

/*
 * Parking sets the mapping aside. Moved back later, it still has its flags and joins its neighbours
 * again, which a fresh mapping would not. *parked is cleared if that could not be done.
 */
static int replace(struct rdmux_move move, bool frozen, bool *parked)
{
	/* Parked pages read as zeros for a moment, unless a guard makes the reader wait. */
	*parked = *parked && (frozen || !move.threads) &&
		  !rdmux_system_remap_pages(move.span.start, move.span.length, move.parked);

	int err = rdmux_page_file_map(move.file, move.span, move.protection);

	if (err && *parked)
		rdmux_system_remap_pages(move.parked, move.span.length, move.span.start);
	return err;
}

static int copy_and_replace(struct rdmux_move move, int pagemap, bool *parked, const char **why)
{
	/* The copy must not meet an absent page once the range is frozen. */
	if (move.anonymous && pagemap < 0 &&
	    rdmux_system_advise(move.span.start, move.span.length, MADV_POPULATE_READ))
		move.freeze = false;

	int guard = move.freeze && move.anonymous ? rdmux_guard_freeze(move.span, true) : -1;

	if (guard < 0 && move.threads && !move.insist) {
		*why = "userfaultfd cannot guard this range against other threads";
		return -EBUSY;
	}

	int err = pagemap < 0 ? rdmux_page_file_write(move.file, move.span)
			      : rdmux_page_file_write_touched(move.file, move.span, pagemap);

	if (!err)
		err = replace(move, guard >= 0, parked);
	rdmux_guard_thaw(guard, move.span);
	*why = "the kernel could not copy or map the pages";
	return err;
}

static int move_in_steps(struct rdmux_move move, int pagemap, struct rdmux_extent *extent,
			 const char **why)
{
	bool parked = move.parked;
	int err = 0;

	while (!err && extent->span.length < move.span.length) {
		struct rdmux_move step = step_of(move, extent->span.length);

		*why = "a peer is stopped in the middle of a transfer";
		if (!rdmux_pause_begin()) {
			err = -EBUSY;
			break;
		}
		err = copy_and_replace(step, pagemap, &parked, why);
		rdmux_pause_end();
		if (parked)
			rdmux_system_advise(step.parked, step.span.length, MADV_DONTNEED);
		extent->span.length += err ? 0 : step.span.length;
	}

	size_t kept = parked ? extent->span.length : 0;

	if (move.parked)
		rdmux_system_unmap(move.parked + kept, move.span.length - kept);
	extent->parked = kept ? move.parked : 0;
	extent->advice = kept ? (uint8_t)rdmux_mappings_advice(move.parked) : 0;
	return err;
}

static int move_unlocked(struct rdmux_move move, struct rdmux_extent *extent, const char **why)
{
	if (!move.anonymous)
		return move_in_steps(move, -1, extent, why);

	/* A process that has changed its user may not open this. */
	RDMUX_SCOPED int pagemap = rdmux_system_open("/proc/thread-self/pagemap", O_RDONLY);

	if (pagemap < 0 && move.span.length > LARGEST_BLIND_COPY && !move.insist) {
		*why = "the range is large, and /proc/self/pagemap cannot be read";
		return pagemap;
	}
	/* A mapping that never had a page forgets, when it is parked, where it came from. */
	rdmux_system_advise(move.span.start, rdmux_system_page_size(), MADV_POPULATE_WRITE);
	if (!rdmux_stack_holds_thread_data(move.span))
		move.parked = (uintptr_t)rdmux_sparse_map(move.span.length, PROT_READ, -1, 0);
	return move_in_steps(move, pagemap, extent, why);
}

void rdmux_move_advise(struct rdmux_span span, int protection, unsigned advice)
{
	if (advice & RDMUX_ADVICE_DONT_DUMP)
		rdmux_system_advise(span.start, span.length, MADV_DONTDUMP);
	if (advice & RDMUX_ADVICE_HUGE_PAGES)
		rdmux_system_advise(span.start, span.length, MADV_HUGEPAGE);
	if (advice & RDMUX_ADVICE_NO_HUGE_PAGES)
		rdmux_system_advise(span.start, span.length, MADV_NOHUGEPAGE);
	if (advice & RDMUX_ADVICE_EXECUTABLE)
		rdmux_system_protect(span.start, span.length, protection | PROT_EXEC);
}

void rdmux_move_finish(struct rdmux_span span, int protection, unsigned advice)
{
	rdmux_move_advise(span, protection, advice);
	/* Advice that means nothing for one page, but that its neighbour lacks. */
	rdmux_system_advise(span.start, rdmux_system_page_size(), MADV_RANDOM);
}

int rdmux_move_in(struct rdmux_move move, struct rdmux_extent *extent, const char **why)
{
	bool was_locked = rdmux_move_is_locked(move.span);
	bool we_lock = move.lock && !was_locked && !rdmux_move_lock(move.span);

	extent->span.length = 0;
	extent->locked_by_us = we_lock;
	if (move.lock && !was_locked && !we_lock && !move.insist) {
		*why = "the allocator is not glibc's, and the range cannot be locked against "
		       "its purges; raise RLIMIT_MEMLOCK (ulimit -l)";
		return -EBUSY;
	}
	/* Parking a locked range would unlock all of the mapping around it. */
	if (was_locked || we_lock)
		syscall(SYS_munlock, move.span.start, move.span.length);

	int err = move_unlocked(move, extent, why);

	if (extent->span.length)
		rdmux_move_finish(extent->span, move.protection, extent->advice);
	if (was_locked || we_lock)
		rdmux_move_lock(was_locked ? move.span : extent->span);
	return err;
}

int rdmux_move_into_place(uintptr_t from, struct rdmux_span span, int protection)
{
	int err = rdmux_system_protect(from, span.length, protection);

	return err ? err : rdmux_system_remap(from, span.length, span.start);
}

/* Returns the number of bytes copied, or -errno. */
static long refill_and_replace(struct rdmux_move move)
{
	struct rdmux_span copy = { move.parked, move.span.length, move.span.file_offset };
	long copied = rdmux_page_file_read_touched(move.file, copy);
	int err = copied < 0 ? 0 : rdmux_move_into_place(copy.start, move.span, move.protection);

	return err ? err : copied;
}

static int step_out(struct rdmux_move move)
{
	bool keep_lock = !move.lock && rdmux_move_is_locked(move.span);

	if (!rdmux_pause_begin())
		return -EBUSY;

	int guard = move.freeze ? rdmux_guard_freeze(move.span, false) : -1;
	long copied = move.freeze && guard < 0 ? guard : refill_and_replace(move);

	rdmux_guard_thaw(guard, move.span);
	rdmux_pause_end();
	if (copied < 0)
		return (int)copied;
	/* A range with untouched pages can only have been locked on fault. */
	if (keep_lock)
		syscall(SYS_mlock2, move.span.start, move.span.length,
			(size_t)copied < move.span.length ? MLOCK_ONFAULT : 0);
	return 0;
}

int rdmux_move_out(struct rdmux_move move)
{
	size_t length = move.span.length, done = 0;

	if (!move.parked)
		move.parked = rdmux_system_allocate(length);
	if (!move.parked)
		return -ENOMEM;

	int err = rdmux_system_protect(move.parked, length, RDMUX_READ_WRITE);

	while (!err && done < length) {
		struct rdmux_move step = step_of(move, done);

		err = step_out(step);
		done += err ? 0 : step.span.length;
	}
	rdmux_system_unmap(move.parked + done, length - done);
	return err;
}
