/* ranges.h: a set of disjoint ranges of offsets, in order. The caller owns and locks it. */
#ifndef RDMUX_SCIF_RANGES_H
#define RDMUX_SCIF_RANGES_H

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* A window, as either end knows it. */
struct rdmux_scif_range {
	uint64_t start, end;
	uint64_t key;
	unsigned rights;             /* enum rdmux_right */
	struct rdmux_region *window; /* if it is our own */
};

struct rdmux_scif_ranges {
	struct rdmux_scif_range *at;
	size_t count, room;
};

/* The index of the first range that ends after @offset, which is the count if none does. */
static inline size_t rdmux_scif_ranges_seek(const struct rdmux_scif_ranges *ranges, uint64_t offset)
{
	size_t low = 0, high = ranges->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (ranges->at[middle].end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The range that holds @offset, or NULL. */
static inline struct rdmux_scif_range *
rdmux_scif_ranges_find(const struct rdmux_scif_ranges *ranges, uint64_t offset)
{
	size_t index = rdmux_scif_ranges_seek(ranges, offset);

	return index < ranges->count && ranges->at[index].start <= offset ? &ranges->at[index]
									  : NULL;
}

static inline int rdmux_scif_ranges_insert(struct rdmux_scif_ranges *ranges,
					   struct rdmux_scif_range range)
{
	size_t index = rdmux_scif_ranges_seek(ranges, range.start);

	if (ranges->count == ranges->room) {
		size_t room = 2 * ranges->room + 4;
		struct rdmux_scif_range *at = reallocarray(ranges->at, room, sizeof(*at));

		if (!at)
			return -ENOMEM;
		ranges->at = at;
		ranges->room = room;
	}
	memmove(&ranges->at[index + 1], &ranges->at[index],
		(ranges->count - index) * sizeof(range));
	ranges->at[index] = range;
	ranges->count++;
	return 0;
}

/* Removes every range that has an offset from @start up to @end. */
static inline void rdmux_scif_ranges_remove(struct rdmux_scif_ranges *ranges, uint64_t start,
					    uint64_t end)
{
	size_t first = rdmux_scif_ranges_seek(ranges, start), last = first;

	while (last < ranges->count && ranges->at[last].start < end)
		last++;
	if (last == first)
		return;
	memmove(&ranges->at[first], &ranges->at[last],
		(ranges->count - last) * sizeof(*ranges->at));
	ranges->count -= last - first;
}

#endif
