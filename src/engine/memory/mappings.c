/* mappings.c: asks the kernel with PROCMAP_QUERY, or reads the maps file where that is missing. */
#include "engine/memory/mappings.h"

#include <limits.h>
#include <linux/ioctl.h>
#include <stdlib.h>
#include <sys/sysmacros.h>

#include "engine/memory/share/system.h"
#include "util/valgrind.h"

/* struct procmap_query of Linux 6.11, which older headers lack. */
struct query {
	uint64_t size, query_flags, address;
	uint64_t start, end, flags, page_size, file_offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY_REQUEST _IOWR('f', 17, struct query)

enum {
	QUERY_READABLE = 0x01,
	QUERY_WRITABLE = 0x02,
	QUERY_EXECUTABLE = 0x04,
	QUERY_SHARED = 0x08,
	QUERY_COVERING_OR_NEXT = 0x10,
};

static int protection(bool readable, bool writable, bool executable)
{
	return (readable ? PROT_READ : 0) | (writable ? PROT_WRITE : 0) |
	       (executable ? PROT_EXEC : 0);
}

static int next_by_query(const struct rdmux_mappings *walk, struct rdmux_mapping *mapping)
{
	struct query query = { .size = sizeof(query),
			       .query_flags = QUERY_COVERING_OR_NEXT,
			       .address = walk->position };
	int err = rdmux_system_ioctl(walk->file, QUERY_REQUEST, &query);

	if (err < 0)
		return err == -ENOENT ? 0 : err;
	*mapping = (struct rdmux_mapping){
		.start = query.start,
		.end = query.end,
		.protection = protection(query.flags & QUERY_READABLE, query.flags & QUERY_WRITABLE,
					 query.flags & QUERY_EXECUTABLE),
		.shared = query.flags & QUERY_SHARED,
		.device = makedev(query.major, query.minor),
		.inode = query.inode,
		.file_offset = query.file_offset,
	};
	return 1;
}

/* 1 and as much of the next line as fits, 0 at the end of the file, or -errno. */
static int read_line(struct rdmux_mappings *walk, char *line, size_t size)
{
	for (size_t length = 0;;) {
		if (walk->text_used == walk->text_length) {
			long got = rdmux_system_read(walk->file, walk->text, sizeof(walk->text));

			if (got <= 0)
				return (int)got;
			walk->text_used = 0;
			walk->text_length = (size_t)got;
		}
		char next = walk->text[walk->text_used++];

		if (next == '\n') {
			line[length] = '\0';
			return 1;
		}
		if (length + 1 < size)
			line[length++] = next;
	}
}

/* A line is "start-end rwxp offset major:minor inode name". */
static void parse_line(char *line, struct rdmux_mapping *mapping)
{
	mapping->start = strtoul(line, &line, 16);
	mapping->end = strtoul(line + 1, &line, 16);
	mapping->protection = protection(line[1] == 'r', line[2] == 'w', line[3] == 'x');
	mapping->shared = line[4] == 's';
	mapping->file_offset = strtoull(line + 5, &line, 16);

	unsigned device_major = (unsigned)strtoul(line, &line, 16);
	unsigned device_minor = (unsigned)strtoul(line + 1, &line, 16);

	mapping->device = makedev(device_major, device_minor);
	mapping->inode = strtoull(line, NULL, 10);
}

static int next_by_text(struct rdmux_mappings *walk, struct rdmux_mapping *mapping)
{
	char line[128] = "";
	int found;

	while ((found = read_line(walk, line, sizeof(line))) > 0) {
		parse_line(line, mapping);
		if (mapping->end > walk->position)
			break;
	}
	return found;
}

int rdmux_mappings_open(struct rdmux_mappings *walk, uintptr_t start, uintptr_t end)
{
	/* /proc/self shows no mappings once the main thread has ended. */
	walk->file = rdmux_system_open("/proc/thread-self/maps", O_RDONLY);
	walk->position = start;
	walk->end = end;
	walk->as_text = false;
	walk->text_used = 0;
	walk->text_length = 0;
	return RDMUX_MIN(walk->file, 0);
}

void rdmux_mappings_close(struct rdmux_mappings *walk)
{
	rdmux_system_close(walk->file);
}

int rdmux_mappings_next(struct rdmux_mappings *walk, struct rdmux_mapping *mapping)
{
	if (walk->position >= walk->end)
		return 0;

	int found = walk->as_text ? -ENOTTY : next_by_query(walk, mapping);

	if (found < 0) {
		walk->as_text = true;
		found = next_by_text(walk, mapping);
	}
	if (found <= 0)
		return found;
	walk->position = mapping->end;
	return mapping->start < walk->end;
}

void rdmux_mapping_cut(struct rdmux_mapping *mapping, uintptr_t start, uintptr_t end)
{
	if (mapping->start < start) {
		mapping->file_offset += start - mapping->start;
		mapping->start = start;
	}
	mapping->end = RDMUX_MIN(mapping->end, end);
}

bool rdmux_mappings_have_holes(const uint8_t *start, size_t length)
{
	size_t lead = (uintptr_t)start % rdmux_system_page_size();
	int saved_errno = errno;

	/* MS_ASYNC only checks the range, unless its length rounds up to nothing. */
	if (length > SSIZE_MAX)
		return true;
	rdmux_valgrind_look_away();

	bool holes = syscall(SYS_msync, start - lead, lead + length, MS_ASYNC);

	rdmux_valgrind_look_again();
	errno = saved_errno;
	return holes;
}

int rdmux_mappings_check(const uint8_t *start, size_t length, bool writable)
{
	int needed = protection(true, writable, false);
	uintptr_t checked = (uintptr_t)start;
	uintptr_t end = checked + length;
	struct rdmux_mappings walk;
	struct rdmux_mapping mapping;

	if (!length)
		return 0;
	if (end < checked)
		return -EFAULT;
	/* Without /proc, or without a free descriptor, only holes can be found. */
	if (rdmux_mappings_open(&walk, checked, end))
		return rdmux_mappings_have_holes(start, length) ? -EFAULT : 0;
	while (rdmux_mappings_next(&walk, &mapping) > 0 && mapping.start <= checked &&
	       (mapping.protection & needed) == needed)
		checked = mapping.end;
	rdmux_mappings_close(&walk);
	return checked >= end ? 0 : -EFAULT;
}
