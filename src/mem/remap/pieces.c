#include "mem/remap/pieces.h"

#include <string.h>

#include "util/system.h"

/* Free offsets after a single page, the only piece that mremap can grow as a whole. */
#define GAP (UINT64_C(2) << 20)

static uint64_t end_of(const struct rdmux_piece *piece)
{
	return piece->span.file_offset + piece->span.length;
}

/* What was moved out of the parked mapping may be someone else's by now. */
void rdmux_piece_drop_parked(struct rdmux_piece *piece)
{
	if (piece->parked)
		rdmux_system_unmap(piece->parked + piece->parked_used,
				   piece->span.length - piece->parked_used);
	piece->parked = 0;
	piece->parked_used = 0;
}

size_t rdmux_pieces_find(const struct rdmux_pieces *pieces, uint64_t offset)
{
	size_t low = 0;
	size_t high = pieces->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (end_of(&pieces->at[middle]) > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

bool rdmux_pieces_cover(const struct rdmux_pieces *pieces, uint64_t offset, uint64_t length)
{
	uint64_t end = offset + length;

	for (size_t i = rdmux_pieces_find(pieces, offset); offset < end; i++) {
		if (i == pieces->count || pieces->at[i].span.file_offset > offset)
			return false;
		offset = end_of(&pieces->at[i]);
	}
	return true;
}

uint64_t rdmux_pieces_reach(const struct rdmux_pieces *pieces, size_t index)
{
	uint64_t slot_end = pieces->at[index].slot_end;

	if (index + 1 == pieces->count)
		return slot_end;
	return RDMUX_MIN(slot_end, pieces->at[index + 1].span.file_offset);
}

/* Does the piece at @index continue the one before it? */
static bool continues(const struct rdmux_pieces *pieces, size_t index)
{
	return index && index < pieces->count &&
	       end_of(&pieces->at[index - 1]) == pieces->at[index].span.file_offset &&
	       pieces->at[index - 1].slot_end == pieces->at[index].slot_end;
}

bool rdmux_pieces_is_inner(const struct rdmux_pieces *pieces, size_t index)
{
	return continues(pieces, index) && continues(pieces, index + 1);
}

int rdmux_pieces_place(const struct rdmux_pieces *pieces, struct rdmux_piece *piece, uint64_t limit)
{
	size_t page = rdmux_system_page_size();
	uint64_t gap = piece->span.length == page ? GAP : 0;
	/* Under a low limit the gaps shrink, so that they do not use up the file. */
	uint64_t size = piece->span.length + RDMUX_MIN(gap, limit / 64 / page * page);
	/* Offset 0 stays free, so that a mapping which starts there is known for a peer's view. */
	uint64_t offset = page;

	for (size_t i = 0; i < pieces->count && offset + size > pieces->at[i].span.file_offset; i++)
		offset = pieces->at[i].slot_end;
	if (offset + size > limit)
		return -EFBIG;
	piece->span.file_offset = offset;
	piece->slot_end = offset + size;
	return 0;
}

int rdmux_pieces_reserve(struct rdmux_pieces *pieces, size_t more)
{
	size_t room = 2 * (pieces->count + more);

	if (pieces->count + more <= pieces->room)
		return 0;

	struct rdmux_piece *at = rdmux_system_pointer(rdmux_system_allocate(room * sizeof(*at)));

	if (!at)
		return -ENOMEM;
	if (pieces->at) {
		memcpy(at, pieces->at, pieces->count * sizeof(*at));
		rdmux_system_unmap((uintptr_t)pieces->at, pieces->room * sizeof(*at));
	}
	pieces->at = at;
	pieces->room = room;
	return 0;
}

void rdmux_pieces_insert(struct rdmux_pieces *pieces, const struct rdmux_piece *piece)
{
	size_t index = rdmux_pieces_find(pieces, piece->span.file_offset);

	memmove(&pieces->at[index + 1], &pieces->at[index],
		(pieces->count - index) * sizeof(*piece));
	pieces->at[index] = *piece;
	pieces->count++;
	pieces->extents += 1 - continues(pieces, index) - continues(pieces, index + 1);
}

void rdmux_pieces_remove(struct rdmux_pieces *pieces, size_t index)
{
	pieces->extents += continues(pieces, index) + continues(pieces, index + 1) - 1;
	pieces->count--;
	memmove(&pieces->at[index], &pieces->at[index + 1],
		(pieces->count - index) * sizeof(pieces->at[0]));
}

static void split_at(struct rdmux_pieces *pieces, uint64_t offset)
{
	size_t index = rdmux_pieces_find(pieces, offset);

	if (index == pieces->count || pieces->at[index].span.file_offset >= offset)
		return;

	struct rdmux_piece *head = &pieces->at[index];
	struct rdmux_piece tail = *head;

	head->span.length = offset - head->span.file_offset;
	tail.span = rdmux_span_part(tail.span, head->span.length, tail.span.length);
	tail.beginnings = 0;
	tail.alias += head->span.length;
	if (tail.parked)
		tail.parked += head->span.length;

	size_t extents = pieces->extents;

	rdmux_pieces_insert(pieces, &tail);
	pieces->extents = extents;
}

/* Undoes a split that no reference needs: if none begins here, equal counts mean none ends. */
static void join_at(struct rdmux_pieces *pieces, uint64_t offset)
{
	size_t index = rdmux_pieces_find(pieces, offset);

	if (!continues(pieces, index))
		return;

	struct rdmux_piece *head = &pieces->at[index - 1];
	const struct rdmux_piece *tail = &pieces->at[index];
	size_t extents = pieces->extents;

	if (tail->beginnings || !head->references || head->references != tail->references ||
	    tail->parked != (head->parked ? head->parked + head->span.length : 0))
		return;
	head->span.length += tail->span.length;
	head->lent |= tail->lent;
	rdmux_pieces_remove(pieces, index);
	pieces->extents = extents;
}

void rdmux_pieces_reference(struct rdmux_pieces *pieces, uint64_t offset, uint64_t length,
			    bool extends)
{
	split_at(pieces, offset);
	split_at(pieces, offset + length);

	size_t i = rdmux_pieces_find(pieces, offset);

	pieces->at[i].beginnings += !extends;
	for (; i < pieces->count && end_of(&pieces->at[i]) <= offset + length; i++)
		pieces->at[i].references++;
	if (extends)
		join_at(pieces, offset);
}

void rdmux_pieces_unreference(struct rdmux_pieces *pieces, uint64_t offset, uint64_t length,
			      bool lent)
{
	size_t i = rdmux_pieces_find(pieces, offset);

	pieces->at[i].beginnings--;
	for (; i < pieces->count && end_of(&pieces->at[i]) <= offset + length; i++) {
		pieces->at[i].references--;
		pieces->at[i].lent |= lent;
	}
	join_at(pieces, offset);
	join_at(pieces, offset + length);
}
