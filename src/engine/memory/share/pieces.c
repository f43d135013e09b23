#include "engine/memory/share/pieces.h"

#include <string.h>

#include "engine/memory/share/system.h"

#define GAP_MINIMUM (UINT64_C(64) << 20)
#define GAP_PER_BYTE 3

static uint64_t end_of(const struct rdmux_piece *piece)
{
	return piece->span.file_offset + piece->span.length;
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

int rdmux_pieces_place(const struct rdmux_pieces *pieces, struct rdmux_piece *piece, uint64_t limit)
{
	size_t page = rdmux_system_page_size();
	uint64_t gap = RDMUX_MAX(GAP_MINIMUM, piece->span.length * GAP_PER_BYTE);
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

void rdmux_pieces_insert(struct rdmux_pieces *pieces, const struct rdmux_piece *piece)
{
	size_t index = rdmux_pieces_find(pieces, piece->span.file_offset);

	memmove(&pieces->at[index + 1], &pieces->at[index],
		(pieces->count - index) * sizeof(*piece));
	pieces->at[index] = *piece;
	pieces->count++;
}

void rdmux_pieces_remove(struct rdmux_pieces *pieces, size_t index)
{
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
	tail.span.start += head->span.length;
	tail.span.length -= head->span.length;
	tail.span.file_offset = offset;
	tail.beginnings = 0;
	if (tail.parked)
		tail.parked += head->span.length;
	rdmux_pieces_insert(pieces, &tail);
}

/* Undoes a split that no reference needs: if none begins here, equal counts mean none ends. */
static void join_at(struct rdmux_pieces *pieces, uint64_t offset)
{
	size_t index = rdmux_pieces_find(pieces, offset);

	if (index == 0 || index == pieces->count)
		return;

	struct rdmux_piece *head = &pieces->at[index - 1];
	const struct rdmux_piece *tail = &pieces->at[index];

	if (end_of(head) != tail->span.file_offset || head->slot_end != tail->slot_end ||
	    tail->beginnings || !head->references || head->references != tail->references ||
	    tail->parked != (head->parked ? head->parked + head->span.length : 0))
		return;
	head->span.length += tail->span.length;
	rdmux_pieces_remove(pieces, index);
}

void rdmux_pieces_reference(struct rdmux_pieces *pieces, uint64_t offset, uint64_t length)
{
	split_at(pieces, offset);
	split_at(pieces, offset + length);

	size_t i = rdmux_pieces_find(pieces, offset);

	pieces->at[i].beginnings++;
	for (; i < pieces->count && end_of(&pieces->at[i]) <= offset + length; i++)
		pieces->at[i].references++;
}

void rdmux_pieces_unreference(struct rdmux_pieces *pieces, uint64_t offset, uint64_t length)
{
	size_t i = rdmux_pieces_find(pieces, offset);

	pieces->at[i].beginnings--;
	for (; i < pieces->count && end_of(&pieces->at[i]) <= offset + length; i++)
		pieces->at[i].references--;
	join_at(pieces, offset);
	join_at(pieces, offset + length);
}
