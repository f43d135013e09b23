#include "engine/memory/reach.h"

#include "engine/memory/mappings.h"
#include "engine/memory/probe.h"
#include "engine/memory/share/file.h"
#include "engine/memory/share/system.h"

/* A file's mapping is more likely to have taken the place of the region than to be part of it. */
static RDMUX_COLD bool is_anonymous(uintptr_t start, uintptr_t end)
{
	struct rdmux_mappings walk;
	struct rdmux_mapping mapping;
	bool anonymous = !rdmux_mappings_open(&walk, start, end);

	while (anonymous && walk.position < end)
		anonymous = rdmux_mappings_adjacent(&walk, &mapping) > 0 && !mapping.inode;
	rdmux_mappings_close(&walk);
	return anonymous;
}

enum rdmux_reach rdmux_reach_of(const uint8_t *start, size_t length, bool writing,
				struct rdmux_reached *reached)
{
	uintptr_t first = (uintptr_t)start, end = first + length;

	if (!length ||
	    (first >= reached->start && end <= reached->end && writing <= reached->writable))
		return RDMUX_REACH_PLAIN;
	if (rdmux_probes_work() ? rdmux_probe_access(first, length, writing)
				: !rdmux_mappings_have_holes(start, length)) {
		uintptr_t page = rdmux_system_page_size();

		*reached =
			(struct rdmux_reached){ first & -page, (end + page - 1) & -page, writing };
		return RDMUX_REACH_PLAIN;
	}
	/* Device memory, for one, cannot be faulted in ahead of its use. */
	if (errno == EINVAL && !rdmux_mappings_check(start, length, writing))
		return RDMUX_REACH_PLAIN;
	return is_anonymous(first, end) ? RDMUX_REACH_FORCED : RDMUX_REACH_NONE;
}

static bool force(int (*copy)(int file, struct rdmux_span span), const uint8_t *here,
		  const uint8_t *protected, size_t length)
{
	int memory = rdmux_system_open("/proc/thread-self/mem", O_RDWR);
	int err =
		copy(memory, (struct rdmux_span){ (uintptr_t)here, length, (uintptr_t) protected });

	rdmux_system_close(memory);
	return !err;
}

bool rdmux_reach_write(uint8_t *to, const uint8_t *from, size_t length)
{
	return force(rdmux_page_file_write, from, to, length);
}

bool rdmux_reach_read(uint8_t *to, const uint8_t *from, size_t length)
{
	return force(rdmux_page_file_read, to, from, length);
}
