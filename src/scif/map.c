/* map.c: maps the peer's windows, piece by piece, from the page file of their owner. */
#include <sys/mman.h>

#include "mem/share.h"
#include "scif/descriptor.h"
#include "scif/endpoint.h"
#include "scif/remote.h"
#include "util/log.h"
#include "util/system.h"

static int find_piece(struct rdmux_scif_remote *remote, const struct rdmux_scif_request *mapping,
		      uint64_t done, struct rdmux_scif_answer *piece)
{
	unsigned needed = rdmux_scif_rights(mapping->protection);
	int err = rdmux_scif_remote_ask(remote, mapping->offset + done, RDMUX_SCIF_TO_MAP, piece);

	if (err == -ENXIO)
		rdmux_explain("scif_mmap: none of the peer's windows holds offset %#jx; use the "
			      "offset that its scif_register returned",
			      (uintmax_t)(mapping->offset + done));
	if (err)
		return err;
	if (needed & ~piece->rights)
		return rdmux_refusal(EPERM,
				     "scif_mmap: the peer's window at offset %#jx lacks a right "
				     "that prot_flags asks for",
				     (uintmax_t)piece->offset);
	if (!piece->file_length)
		return rdmux_refusal(
			EOPNOTSUPP,
			"scif_mmap: the peer could not share the pages of its window at offset "
			"%#jx, and says why; copies still work, and a peer with threads needs "
			"--direct map",
			(uintmax_t)piece->offset);
	piece->file_length = RDMUX_MIN(piece->file_length, mapping->length - done);
	return 0;
}

/* Comes first, so that a range that is refused replaces nothing. */
static int check_pieces(struct rdmux_scif_remote *remote, const struct rdmux_scif_request *mapping)
{
	struct rdmux_scif_answer piece;

	for (uint64_t done = 0; done < mapping->length; done += piece.file_length) {
		int err = find_piece(remote, mapping, done, &piece);

		if (err)
			return err;
	}
	return 0;
}

/* The window must still be there once we hold its pages, or they may be another's by then. */
static int map_piece(struct rdmux_scif_remote *remote, int file,
		     const struct rdmux_scif_request *mapping, uint64_t *done)
{
	struct rdmux_scif_answer piece, again;
	int err = find_piece(remote, mapping, *done, &piece);
	RDMUX_SCOPED int hold =
		err ? err : rdmux_share_hold(file, piece.file_offset, piece.file_length);

	if (hold < 0)
		return hold;
	err = find_piece(remote, mapping, *done, &again);
	if (err || again.key != piece.key)
		return err;
	if (mmap(mapping->start + *done, piece.file_length, mapping->protection,
		 MAP_SHARED | MAP_FIXED | (mapping->flags & MAP_POPULATE), hold,
		 (off_t)piece.file_offset) == MAP_FAILED)
		return -errno;
	*done += piece.file_length;
	return 0;
}

static int map_pieces(struct rdmux_scif_remote *remote, int file,
		      struct rdmux_scif_request *mapping)
{
	int placement = mapping->flags & (MAP_FIXED | MAP_FIXED_NOREPLACE);
	int err = 0;

	mapping->start = mmap(mapping->start, mapping->length, PROT_NONE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | placement, -1, 0);
	if (mapping->start == MAP_FAILED)
		return -errno;
	for (uint64_t done = 0; !err && done < mapping->length;)
		err = map_piece(remote, file, mapping, &done);
	if (err)
		munmap(mapping->start, mapping->length);
	else
		madvise(mapping->start, mapping->length, MADV_DONTFORK);
	return err;
}

static int map_windows(struct rdmux_scif_endpoint *endpoint, struct rdmux_scif_request *mapping)
{
	rdmux_scif_windows_guard(endpoint);

	int err = rdmux_scif_remote_reach(endpoint);

	if (err || (err = check_pieces(endpoint->remote, mapping)))
		return err;

	RDMUX_SCOPED int file = rdmux_scif_remote_page_file(endpoint->remote);

	return file < 0 ? file : map_pieces(endpoint->remote, file, mapping);
}

static int64_t map(const struct rdmux_scif_call *call, void *argument)
{
	struct rdmux_scif_request *mapping = argument;
	uint64_t page = rdmux_system_page_size();

	if (!mapping->length || mapping->offset % page ||
	    (mapping->flags & SCIF_MAP_FIXED && (uintptr_t)mapping->start % page))
		return rdmux_refusal(EINVAL,
				     "scif_mmap: len must not be 0, and the offset and a fixed "
				     "address must be multiples of %ju",
				     (uintmax_t)page);
	if (mapping->length > INT64_MAX)
		return -ENOMEM;
	mapping->length = (mapping->length + page - 1) / page * page;

	int err = rdmux_scif_need_peer(call);

	if (err)
		return err;
	err = rdmux_stream_is_tcp(call->endpoint->stream) ? -EXDEV
							  : map_windows(call->endpoint, mapping);
	if (err != -EXDEV)
		return err;
	rdmux_explain(
		"scif_mmap: the peer is reached over TCP, so its memory cannot be mapped; use "
		"scif_readfrom and scif_writeto");
	return -EOPNOTSUPP;
}

void *scif_mmap(void *addr, size_t len, int prot_flags, int map_flags, scif_epd_t epd, off_t offset)
{
	struct rdmux_scif_request mapping = { addr, len, offset, prot_flags, map_flags };

	return rdmux_scif_run(epd, map, &mapping) ? SCIF_MMAP_FAILED : mapping.start;
}

int scif_munmap(void *addr, size_t len)
{
	return munmap(addr, len);
}
