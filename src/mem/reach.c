#include "mem/reach.h"

#include "mem/mappings.h"
#include "mem/remap/file.h"
#include "util/system.h"

#define FEW_PAGES 2
#define FARTHEST_HORIZON ((size_t)4 << 20)

/* A file's mapping is more likely to have taken the place of the region than to be part of it. */
static RDMUX_COLD bool is_anonymous(uintptr_t start, uintptr_t end)
{
	RDMUX_WALK(walk, start, end);
	struct rdmux_mapping mapping;

	while (walk.position < end)
		if (rdmux_mappings_adjacent(&walk, &mapping) <= 0 || mapping.inode)
			return false;
	return true;
}

/*
 * Where the pages that are in plain reach end, or 0. Asking about each page takes longer than
 * copying it, so beyond a few, one stands for its whole mapping, up to @horizon.
 */
static uintptr_t end_of_plain(uintptr_t first, uintptr_t end, uintptr_t horizon, bool writing)
{
	if (!rdmux_probes_work())
		return rdmux_mappings_have_holes(rdmux_system_pointer(first), end - first) ? 0
											   : end;
	if (end - first > FEW_PAGES * rdmux_system_page_size()) {
		uintptr_t mapping_end = rdmux_probe_end(first, horizon);

		if (mapping_end >= end)
			return rdmux_probe_access(first, 1, writing) ? mapping_end : 0;
	}
	return rdmux_probe_access(first, end - first, writing) ? end : 0;
}

enum rdmux_reach rdmux_reach_of(struct iovec bytes, size_t more, bool writing,
				struct rdmux_reached *reached)
{
	uintptr_t first = (uintptr_t)bytes.iov_base, end = first + bytes.iov_len;

	if (first == end ||
	    (first >= reached->start && end <= reached->end && writing <= reached->writable))
		return RDMUX_REACH_PLAIN;

	uintptr_t page = rdmux_system_page_size();
	uintptr_t horizon = end + RDMUX_MIN(more, FARTHEST_HORIZON);

	*reached = (struct rdmux_reached){
		.start = first & -page,
		.end = end_of_plain(first & -page, (end + page - 1) & -page,
				    (horizon + page - 1) & -page, writing),
		.writable = writing,
	};
	if (reached->end)
		return RDMUX_REACH_PLAIN;
	/* Device memory, for one, cannot be faulted in ahead of its use. */
	if (errno == EINVAL && !rdmux_mappings_check(bytes.iov_base, bytes.iov_len, writing))
		return RDMUX_REACH_PLAIN;
	return is_anonymous(first, end) ? RDMUX_REACH_FORCED : RDMUX_REACH_NONE;
}

static bool force(int (*copy)(int file, struct rdmux_span span), const uint8_t *here,
		  const uint8_t *there, size_t length)
{
	RDMUX_SCOPED int memory = rdmux_system_open("/proc/thread-self/mem", O_RDWR);

	return !copy(memory, (struct rdmux_span){ (uintptr_t)here, length, (uintptr_t)there });
}

bool rdmux_reach_write(uint8_t *to, const uint8_t *from, size_t length)
{
	return force(rdmux_page_file_write, from, to, length);
}

bool rdmux_reach_read(uint8_t *to, const uint8_t *from, size_t length)
{
	return force(rdmux_page_file_read, to, from, length);
}
