/* mappings.c: asks the kernel with PROCMAP_QUERY, or reads the maps file where that is missing. */
#include "mem/mappings.h"

#include <limits.h>
#include <linux/ioctl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "util/system.h"
#include "util/valgrind.h"

/* struct procmap_query of Linux 6.11, which older headers lack. */
struct query {
	uint64_t size, query_flags, address;
	uint64_t start, end, flags, page_size, file_offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY_REQUEST _IOWR('f', 17, struct query)

/* The files in /proc list mappings upwards, so one at this address comes first. */
#define LOWEST_ADDRESS 0x10000L
#define LONGEST_LINE 160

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
	char line[LONGEST_LINE] = "";
	int found;

	while ((found = read_line(walk, line, sizeof(line))) > 0) {
		parse_line(line, mapping);
		if (mapping->end > walk->position)
			break;
	}
	return found;
}

static int open_file(struct rdmux_mappings *walk, const char *path, uintptr_t start, uintptr_t end)
{
	walk->file = rdmux_system_open(path, O_RDONLY);
	walk->position = start;
	walk->end = end;
	walk->as_text = false;
	walk->text_used = 0;
	walk->text_length = 0;
	return RDMUX_MIN(walk->file, 0);
}

int rdmux_mappings_open(struct rdmux_mappings *walk, uintptr_t start, uintptr_t end)
{
	/* /proc/self shows no mappings once the main thread has ended. */
	return open_file(walk, "/proc/thread-self/maps", start, end);
}

void rdmux_mappings_close(struct rdmux_mappings *walk)
{
	rdmux_system_close(walk->file);
}

/* Maps @page again, where /proc shows it at once. A private page takes its contents along. */
static uintptr_t mirror_low(uintptr_t page, bool shared)
{
	long size = (long)rdmux_system_page_size();
	long flags = MREMAP_MAYMOVE | MREMAP_FIXED | (shared ? 0 : MREMAP_DONTUNMAP);
	long low = syscall(SYS_mmap, LOWEST_ADDRESS, size, (long)PROT_NONE,
			   (long)(MAP_PRIVATE | MAP_ANONYMOUS), -1L, 0L);

	if (low == -1)
		return 0;
	if (syscall(SYS_mremap, page, shared ? 0L : size, size, flags, low) == low)
		return (uintptr_t)low;
	rdmux_system_unmap((uintptr_t)low, (size_t)size);
	return 0;
}

/* Fills in all but the bounds. */
static bool describe_shared(struct rdmux_mapping *mapping)
{
	uintptr_t low = mirror_low(mapping->start, true);
	struct rdmux_mapping mirror;

	if (!low)
		return false;

	RDMUX_WALK(walk, low, low + 1);
	bool found = next_by_text(&walk, &mirror) > 0;

	rdmux_system_unmap(low, rdmux_system_page_size());
	if (found) {
		mirror.start = mapping->start;
		mirror.end = mapping->end;
		*mapping = mirror;
	}
	return found;
}

/* Knows anonymous memory and shared memfds. False for the rest, which is seldom registered. */
static bool describe_by_probes(uintptr_t address, struct rdmux_mapping *mapping)
{
	static const char memfd[] = "/memfd:";
	uintptr_t page = address - address % rdmux_system_page_size();
	char path[64], name[sizeof(memfd) - 1];

	*mapping = (struct rdmux_mapping){ .start = rdmux_probe_start(page),
					   .end = rdmux_probe_end(page, UINTPTR_MAX) };
	if (mapping->end == page)
		return false;
	(void)snprintf(path, sizeof(path), "/proc/self/map_files/%jx-%jx",
		       (uintmax_t)mapping->start, (uintmax_t)mapping->end);
	if (readlink(path, name, sizeof(name)) == sizeof(name))
		return !memcmp(name, memfd, sizeof(name)) && describe_shared(mapping);
	/* Once the main thread has ended, /proc/self has no file for any mapping. */
	if (errno != ENOENT || readlink("/proc/self/exe", name, sizeof(name)) < 0)
		return false;

	bool writable = rdmux_probe_access(page, 1, true);

	mapping->protection =
		protection(writable || rdmux_probe_access(page, 1, false), writable, false);
	return true;
}

static int step(struct rdmux_mappings *walk, struct rdmux_mapping *mapping, bool adjacent)
{
	if (walk->file < 0 || walk->position >= walk->end)
		return RDMUX_MIN(walk->file, 0);

	int found = walk->as_text ? -ENOTTY : next_by_query(walk, mapping);

	if (found < 0) {
		walk->as_text = true;
		if (adjacent && rdmux_mappings_have_holes(rdmux_system_pointer(walk->position), 1))
			return 0;
		found = adjacent && rdmux_probes_work() &&
					describe_by_probes(walk->position, mapping)
				? 1
				: next_by_text(walk, mapping);
	}
	if (found <= 0 || (adjacent && mapping->start > walk->position))
		return RDMUX_MIN(found, 0);
	walk->position = mapping->end;
	return mapping->start < walk->end;
}

int rdmux_mappings_next(struct rdmux_mappings *walk, struct rdmux_mapping *mapping)
{
	return step(walk, mapping, false);
}

int rdmux_mappings_adjacent(struct rdmux_mappings *walk, struct rdmux_mapping *mapping)
{
	return step(walk, mapping, true);
}

static unsigned parse_advice(const char *line)
{
	/* In the order of enum rdmux_advice. */
	static const char *const codes[] = { " dc", " wf", " dd", " hg", " nh", " ex" };
	unsigned advice = 0;

	for (unsigned i = 0; i < RDMUX_COUNT(codes); i++)
		advice |= strstr(line, codes[i]) ? 1u << i : 0;
	return advice;
}

unsigned rdmux_mappings_advice(uintptr_t page)
{
	static const char flags[] = "VmFlags:";
	uintptr_t low = mirror_low(page, false);
	char line[LONGEST_LINE];
	struct rdmux_mappings walk;
	bool first = true, reached = false;
	unsigned advice = 0;

	if (!low)
		return 0;
	open_file(&walk, "/proc/thread-self/smaps", low, low + 1);
	/* Each mapping has its line from the maps file first, and its flags last. */
	while (read_line(&walk, line, sizeof(line)) > 0) {
		if (first)
			reached = strtoul(strchrnul(line, '-') + 1, NULL, 16) > low;
		first = !strncmp(line, flags, strlen(flags));
		if (first && reached) {
			advice = parse_advice(line);
			break;
		}
	}
	rdmux_mappings_close(&walk);
	rdmux_system_unmap(low, rdmux_system_page_size());
	return advice;
}

struct rdmux_mapping rdmux_mapping_part(const struct rdmux_mapping *mapping, uintptr_t start,
					uintptr_t end)
{
	struct rdmux_mapping part = *mapping;

	part.start = RDMUX_MAX(mapping->start, start);
	part.end = RDMUX_MIN(mapping->end, end);
	part.file_offset += part.start - mapping->start;
	return part;
}

bool rdmux_mappings_have_holes(const uint8_t *start, size_t length)
{
	size_t lead = (uintptr_t)start % rdmux_system_page_size();
	rdmux_keep_errno();

	/* MS_ASYNC only checks the range, unless its length rounds up to nothing. */
	if (length > SSIZE_MAX)
		return true;
	rdmux_valgrind_look_away();

	bool holes = syscall(SYS_msync, start - lead, lead + length, MS_ASYNC);

	rdmux_valgrind_look_again();
	return holes;
}

/* One page stands for its whole mapping. False may also mean that the probes cannot tell. */
static bool passes_probes(uintptr_t start, uintptr_t end, bool writable)
{
	uintptr_t size = rdmux_system_page_size(), limit = (end + size - 1) & -size;

	if (limit < end || !rdmux_probes_work())
		return false;
	for (uintptr_t page = start & -size, next; page < limit; page = next) {
		next = page + size == limit ? limit : rdmux_probe_end(page, limit);
		if (next == page || !rdmux_probe_access(page, 1, writable))
			return false;
	}
	return true;
}

static RDMUX_APART bool passes_listing(const uint8_t *start, size_t length, bool writable)
{
	int needed = protection(true, writable, false);
	uintptr_t checked = (uintptr_t)start, end = checked + length;
	struct rdmux_mapping mapping;

	if (rdmux_mappings_have_holes(start, length))
		return false;
	RDMUX_WALK(walk, checked, end);
	/* Without /proc, or without a free descriptor, only holes can be found. */
	if (walk.file < 0)
		return true;
	while (rdmux_mappings_next(&walk, &mapping) > 0 && mapping.start <= checked &&
	       (mapping.protection & needed) == needed)
		checked = mapping.end;
	return checked >= end;
}

int rdmux_mappings_check(const uint8_t *start, size_t length, bool writable)
{
	uintptr_t end = (uintptr_t)start + length;
	rdmux_keep_errno();
	bool passes = !length ||
		      (end > (uintptr_t)start && (passes_probes((uintptr_t)start, end, writable) ||
						  passes_listing(start, length, writable)));

	return passes ? 0 : -EFAULT;
}
