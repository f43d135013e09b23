#include "engine/memory/share/move.h"

#include "engine/memory/share/guard.h"
#include "engine/memory/share/stack.h"
#include "engine/memory/share/system.h"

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

static void unlock(struct rdmux_span span)
{
	syscall(SYS_munlock, span.start, span.length);
}

/*
 * Sets the mapping aside, leaving an empty one. Moved back later, it still has its flags and joins
 * its neighbours again, which a fresh mapping would not.
 */
static uintptr_t park(struct rdmux_span span)
{
	long parked = syscall(SYS_mremap, span.start, span.length, span.length,
			      (long)(MREMAP_MAYMOVE | MREMAP_DONTUNMAP), 0L);

	return parked == -1 ? 0 : (uintptr_t)parked;
}

static int replace(struct rdmux_move move, bool frozen, uintptr_t *parked_out)
{
	/* Parked pages read as zeros for a moment, unless a guard makes the reader wait. */
	bool may_park = move.anonymous && (frozen || !move.threads) &&
			!rdmux_stack_holds_thread_data(move.span);
	uintptr_t parked = may_park ? park(move.span) : 0;
	int err = rdmux_page_file_map(move.file, move.span, move.protection);

	if (err && parked)
		rdmux_system_remap(parked, move.span.length, move.span.start);
	*parked_out = err ? 0 : parked;
	return err;
}

static int copy_and_replace(struct rdmux_move move, int pagemap, struct rdmux_moved *moved)
{
	int guard = move.freeze && move.anonymous ? rdmux_guard_freeze(move.span, true) : -1;
	uintptr_t parked = 0;

	if (guard < 0 && move.threads && !move.insist) {
		moved->why = "userfaultfd cannot guard this range against other threads";
		return -EBUSY;
	}

	int err = pagemap < 0 ? rdmux_page_file_write(move.file, move.span)
			      : rdmux_page_file_write_touched(move.file, move.span, pagemap);

	if (!err)
		err = replace(move, guard >= 0, &parked);
	rdmux_guard_thaw(guard, move.span);
	if (parked)
		rdmux_system_advise(parked, move.span.length, MADV_DONTNEED);
	moved->parked = parked;
	moved->why = "the kernel could not copy or map the pages";
	return err;
}

static int move_unlocked(struct rdmux_move move, struct rdmux_moved *moved)
{
	if (!move.anonymous)
		return copy_and_replace(move, -1, moved);

	/* A process that has changed its user may not open this. */
	int pagemap = rdmux_system_open("/proc/thread-self/pagemap", O_RDONLY);

	if (pagemap < 0) {
		if (move.span.length > LARGEST_BLIND_COPY && !move.insist) {
			moved->why = "the range is large, and /proc/self/pagemap cannot be read";
			return pagemap;
		}
		/* The copy must not meet an absent page once the range is frozen. */
		if (rdmux_system_advise(move.span.start, move.span.length, MADV_POPULATE_READ))
			move.freeze = false;
	}

	int err = copy_and_replace(move, pagemap, moved);

	rdmux_system_close(pagemap);
	return err;
}

int rdmux_move_in(struct rdmux_move move, struct rdmux_moved *moved)
{
	bool was_locked = rdmux_move_is_locked(move.span);

	/* A mapping that never had a page forgets, when it is parked, where it came from. */
	if (move.anonymous)
		rdmux_system_advise(move.span.start, rdmux_system_page_size(), MADV_POPULATE_WRITE);

	bool we_lock = move.lock && !was_locked && !rdmux_move_lock(move.span);
	bool locked = was_locked || we_lock;

	if (move.lock && !locked && !move.insist) {
		moved->why = "the allocator is not glibc's, and the range cannot be locked against "
			     "its purges; raise RLIMIT_MEMLOCK (ulimit -l)";
		return -EBUSY;
	}
	/* Parking a locked range would unlock all of the mapping around it. */
	if (locked)
		unlock(move.span);

	int err = move_unlocked(move, moved);

	if (err ? was_locked : locked)
		rdmux_move_lock(move.span);
	moved->locked_by_us = we_lock;
	return err;
}

/* Returns the number of bytes copied, or -errno. */
static long refill_and_replace(struct rdmux_move move, uintptr_t target)
{
	struct rdmux_span copy = { target, move.span.length, move.span.file_offset };
	long copied = rdmux_page_file_read_touched(move.file, copy);

	if (copied < 0)
		return copied;

	int err = rdmux_system_protect(target, copy.length, move.protection);

	if (!err)
		err = rdmux_system_remap(target, copy.length, move.span.start);
	return err ? err : copied;
}

int rdmux_move_out(struct rdmux_move move, uintptr_t parked)
{
	size_t length = move.span.length;
	bool keep_lock = !move.lock && rdmux_move_is_locked(move.span);
	uintptr_t target = parked ? parked : rdmux_system_allocate(length, RDMUX_READ_WRITE);

	if (!target)
		return -ENOMEM;

	long copied = rdmux_system_protect(target, length, RDMUX_READ_WRITE);

	if (!copied) {
		int guard = move.freeze ? rdmux_guard_freeze(move.span, false) : -1;

		copied = refill_and_replace(move, target);
		rdmux_guard_thaw(guard, move.span);
	}
	if (copied < 0) {
		rdmux_system_unmap(target, length);
		return (int)copied;
	}
	/* A range with untouched pages can only have been locked on fault. */
	if (keep_lock)
		syscall(SYS_mlock2, move.span.start, length,
			(size_t)copied < length ? MLOCK_ONFAULT : 0);
	return 0;
}
