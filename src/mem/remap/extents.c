#include "mem/remap/extents.h"

#include <string.h>

#include "util/system.h"

/* Free offsets after a single page, the only extent that mremap can grow as a whole. */
#define GAP (UINT64_C(2) << 20)

static uint64_t end_of(const struct rdmux_extent *extent)
{
	return extent->span.file_offset + extent->span.length;
}

/* What was moved out of the parked mapping may be someone else's by now. */
void rdmux_extent_drop_parked(struct rdmux_extent *extent)
{
	if (extent->parked)
		rdmux_system_unmap(extent->parked + extent->parked_used,
				   extent->span.length - extent->parked_used);
	extent->parked = 0;
	extent->parked_used = 0;
}

size_t rdmux_extents_find(const struct rdmux_extents *extents, uint64_t offset)
{
	size_t low = 0;
	size_t high = extents->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (end_of(&extents->at[middle]) > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

bool rdmux_extents_cover(const struct rdmux_extents *extents, uint64_t offset, uint64_t length)
{
	uint64_t end = offset + length;

	for (size_t i = rdmux_extents_find(extents, offset); offset < end; i++) {
		if (i == extents->count || extents->at[i].span.file_offset > offset)
			return false;
		offset = end_of(&extents->at[i]);
	}
	return true;
}

uint64_t rdmux_extents_reach(const struct rdmux_extents *extents, size_t index)
{
	uint64_t slot_end = extents->at[index].slot_end;

	if (index + 1 == extents->count)
		return slot_end;
	return RDMUX_MIN(slot_end, extents->at[index + 1].span.file_offset);
}

/* Does the extent at @index continue the one before it? */
static bool continues(const struct rdmux_extents *extents, size_t index)
{
	return index && index < extents->count &&
	       end_of(&extents->at[index - 1]) == extents->at[index].span.file_offset &&
	       extents->at[index - 1].slot_end == extents->at[index].slot_end;
}

bool rdmux_extents_is_inner(const struct rdmux_extents *extents, size_t index)
{
	return continues(extents, index) && continues(extents, index + 1);
}

int rdmux_extents_place(const struct rdmux_extents *extents, struct rdmux_extent *extent,
			uint64_t limit)
{
	size_t page = rdmux_system_page_size();
	uint64_t gap = extent->span.length == page ? GAP : 0;
	/* Under a low limit the gaps shrink, so that they do not use up the file. */
	uint64_t size = extent->span.length + RDMUX_MIN(gap, limit / 64 / page * page);
	/* Offset 0 stays free, so that a mapping which starts there is known for a peer's view. */
	uint64_t offset = page;

	for (size_t i = 0; i < extents->count && offset + size > extents->at[i].span.file_offset;
	     i++)
		offset = extents->at[i].slot_end;
	if (offset + size > limit)
		return -EFBIG;
	extent->span.file_offset = offset;
	extent->slot_end = offset + size;
	return 0;
}

int rdmux_extents_reserve(struct rdmux_extents *extents, size_t more)
{
	size_t room = 2 * (extents->count + more);

	if (extents->count + more <= extents->room)
		return 0;

	struct rdmux_extent *at = rdmux_system_pointer(rdmux_system_allocate(room * sizeof(*at)));

	if (!at)
		return -ENOMEM;
	if (extents->at) {
		memcpy(at, extents->at, extents->count * sizeof(*at));
		rdmux_system_unmap((uintptr_t)extents->at, extents->room * sizeof(*at));
	}
	extents->at = at;
	extents->room = room;
	return 0;
}

void rdmux_extents_insert(struct rdmux_extents *extents, const struct rdmux_extent *extent)
{
	size_t index = rdmux_extents_find(extents, extent->span.file_offset);

	memmove(&extents->at[index + 1], &extents->at[index],
		(extents->count - index) * sizeof(*extent));
	extents->at[index] = *extent;
	extents->count++;
	extents->ranges += 1 - continues(extents, index) - continues(extents, index + 1);
}

void rdmux_extents_remove(struct rdmux_extents *extents, size_t index)
{
	extents->ranges += continues(extents, index) + continues(extents, index + 1) - 1;
	extents->count--;
	memmove(&extents->at[index], &extents->at[index + 1],
		(extents->count - index) * sizeof(extents->at[0]));
}

static void split_at(struct rdmux_extents *extents, uint64_t offset)
{
	size_t index = rdmux_extents_find(extents, offset);

	if (index == extents->count || extents->at[index].span.file_offset >= offset)
		return;

	struct rdmux_extent *head = &extents->at[index];
	struct rdmux_extent tail = *head;

	head->span.length = offset - head->span.file_offset;
	tail.span = rdmux_span_part(tail.span, head->span.length, tail.span.length);
	tail.beginnings = 0;
	tail.alias += head->span.length;
	if (tail.parked)
		tail.parked += head->span.length;

	size_t ranges = extents->ranges;

	rdmux_extents_insert(extents, &tail);
	extents->ranges = ranges;
}

/* Undoes a split that no reference needs: if none begins here, equal counts mean none ends. */
static void join_at(struct rdmux_extents *extents, uint64_t offset)
{
	size_t index = rdmux_extents_find(extents, offset);

	if (!continues(extents, index))
		return;

	struct rdmux_extent *head = &extents->at[index - 1];
	const struct rdmux_extent *tail = &extents->at[index];
	size_t ranges = extents->ranges;

	if (tail->beginnings || !head->references || head->references != tail->references ||
	    tail->parked != (head->parked ? head->parked + head->span.length : 0))
		return;
	head->span.length += tail->span.length;
	head->lent |= tail->lent;
	rdmux_extents_remove(extents, index);
	extents->ranges = ranges;
}

void rdmux_extents_reference(struct rdmux_extents *extents, uint64_t offset, uint64_t length,
			     bool extends)
{
	split_at(extents, offset);
	split_at(extents, offset + length);

	size_t i = rdmux_extents_find(extents, offset);

	extents->at[i].beginnings += !extends;
	for (; i < extents->count && end_of(&extents->at[i]) <= offset + length; i++)
		extents->at[i].references++;
	if (extends)
		join_at(extents, offset);
}

void rdmux_extents_unreference(struct rdmux_extents *extents, uint64_t offset, uint64_t length,
			       bool lent)
{
	size_t i = rdmux_extents_find(extents, offset);

	extents->at[i].beginnings--;
	for (; i < extents->count && end_of(&extents->at[i]) <= offset + length; i++) {
		extents->at[i].references--;
		extents->at[i].lent |= lent;
	}
	join_at(extents, offset);
	join_at(extents, offset + length);
}
