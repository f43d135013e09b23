#include "mem/remap/file.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "mem/share.h"
#include "util/descriptor.h"
#include "util/segment.h"
#include "util/system.h"

/* Peers map the file whole, and must have the addresses for it. */
#define SIZE_LIMIT (UINT64_C(1) << 43)

#define PAGEMAP_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)
#define SMALLEST_PAGE 4096

int rdmux_page_file_open(struct rdmux_page_file *file)
{
	struct stat status;

	if (file->descriptor >= 0)
		return 0;

	int descriptor =
		rdmux_descriptor_keep(memfd_create("rdmux-pages", MFD_CLOEXEC | MFD_ALLOW_SEALING));

	if (descriptor < 0)
		return descriptor;
	if (fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) ||
	    fstat(descriptor, &status))
		return rdmux_descriptor_abandon(descriptor, -errno);
	*file = (struct rdmux_page_file){ .descriptor = descriptor,
					  .device = status.st_dev,
					  .inode = status.st_ino };
	return 0;
}

void rdmux_page_file_close(struct rdmux_page_file *file)
{
	rdmux_descriptor_close(file->descriptor);
	*file = (struct rdmux_page_file){ .descriptor = -1 };
}

bool rdmux_page_file_backs(const struct rdmux_page_file *file, const struct rdmux_mapping *mapping)
{
	return file->descriptor >= 0 && mapping->shared && mapping->inode == file->inode &&
	       mapping->device == file->device;
}

uint64_t rdmux_page_file_limit(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_FSIZE, &limit);
	return RDMUX_MIN(limit.rlim_cur, SIZE_LIMIT);
}

int rdmux_page_file_grow(struct rdmux_page_file *file, uint64_t size)
{
	if (size <= file->size)
		return 0;
	if (syscall(SYS_ftruncate, file->descriptor, size))
		return -errno;
	file->size = size;
	return 0;
}

void rdmux_page_file_discard(int file, uint64_t offset, uint64_t length)
{
	syscall(SYS_fallocate, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length);
}

/*
 * A hold is a read lock on an open file description of its own. Mappings keep a description
 * alive, so the kernel ends the hold with the last of them, be it by munmap or by death.
 */
int rdmux_share_hold(int file, uint64_t file_offset, uint64_t length)
{
	struct flock lock = { .l_type = F_RDLCK,
			      .l_start = (off_t)file_offset,
			      .l_len = (off_t)length };
	char path[48];

	if (!length || length > SIZE_LIMIT || file_offset > SIZE_LIMIT)
		return -EINVAL;
	(void)snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", file);

	int hold = rdmux_system_open(path, O_RDWR);

	if (hold >= 0 && fcntl(hold, F_OFD_SETLK, &lock)) {
		int err = -errno;

		rdmux_system_close(hold);
		return err;
	}
	return hold;
}

bool rdmux_page_file_is_held(int file, uint64_t offset, uint64_t length)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = (off_t)offset, .l_len = (off_t)length };

	return !syscall(SYS_fcntl, file, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

int rdmux_page_file_map(int file, struct rdmux_span span, int protection)
{
	if (syscall(SYS_mmap, span.start, span.length, (long)protection,
		    (long)(MAP_SHARED | MAP_FIXED), (long)file, span.file_offset) == -1)
		return -errno;
	rdmux_system_advise(span.start, span.length, MADV_DONTFORK);
	return 0;
}

uintptr_t rdmux_page_file_alias(int file, struct rdmux_span span)
{
	uintptr_t alias =
		(uintptr_t)rdmux_sparse_map(span.length, RDMUX_READ_WRITE, file, span.file_offset);

	if (alias)
		rdmux_system_advise(alias, span.length, MADV_DONTFORK);
	return alias;
}

static int transfer(long call, int file, struct rdmux_span span)
{
	while (span.length) {
		long done = syscall(call, file, span.start, span.length, span.file_offset);

		if (done <= 0)
			return done ? -errno : -EIO;
		span = rdmux_span_part(span, (size_t)done, span.length);
	}
	return 0;
}

int rdmux_page_file_write(int file, struct rdmux_span span)
{
	return transfer(SYS_pwrite64, file, span);
}

int rdmux_page_file_read(int file, struct rdmux_span span)
{
	return transfer(SYS_pread64, file, span);
}

int rdmux_page_file_write_touched(int file, struct rdmux_span span, int pagemap)
{
	uint64_t entries[RDMUX_MOVE_STEP / SMALLEST_PAGE] = { 0 };
	size_t page = rdmux_system_page_size(), count = span.length / page;
	int err = rdmux_page_file_read(
		pagemap, (struct rdmux_span){ (uintptr_t)entries, count * sizeof(entries[0]),
					      span.start / page * sizeof(entries[0]) });

	for (size_t first = 0, end = 0; !err && first < count; first = ++end) {
		while (end < count && (entries[end] & PAGEMAP_PRESENT_OR_SWAPPED))
			end++;
		err = rdmux_page_file_write(file, rdmux_span_part(span, first * page, end * page));
	}
	return err;
}

/* Where the next data or hole is, counted from the start of the span and at most its length. */
static long seek(int file, struct rdmux_span span, long from, int whence)
{
	long found = syscall(SYS_lseek, file, span.file_offset + (uint64_t)from, whence);

	if (found < 0)
		return errno == ENXIO ? (long)span.length : -errno;
	return RDMUX_MIN(found - (long)span.file_offset, (long)span.length);
}

long rdmux_page_file_read_touched(int file, struct rdmux_span span)
{
	long total = 0;

	for (long hole = 0; hole < (long)span.length;) {
		long data = seek(file, span, hole, SEEK_DATA);

		if (data < 0)
			return data;
		if (data == (long)span.length)
			break;
		hole = seek(file, span, data, SEEK_HOLE);
		if (hole < 0)
			return hole;

		int err = rdmux_page_file_read(file,
					       rdmux_span_part(span, (size_t)data, (size_t)hole));

		if (err)
			return err;
		total += hole - data;
	}
	return total;
}
