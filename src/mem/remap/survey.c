/* survey.c: the rules for which ranges may be shared. */
#include "mem/remap/state.h"
#include "util/clock.h"
#include "util/system.h"

static int refuse(struct rdmux_share_request *request, int err, const char *why)
{
	request->why = why;
	return err;
}

static int survey_mapping(struct rdmux_share_request *request, struct rdmux_mappings *walk)
{
	uintptr_t position = walk->position;
	struct rdmux_mapping mapping;

	if (rdmux_mappings_adjacent(walk, &mapping) <= 0 || !(mapping.protection & PROT_READ))
		return refuse(request, -EFAULT, "part of the range is unmapped or unreadable");

	struct rdmux_mapping part = rdmux_mapping_part(&mapping, position, walk->end);
	struct rdmux_span span = rdmux_span_of(&part);

	request->mapping_count++;
	if (mapping.shared) {
		if (!rdmux_page_file_backs(&rdmux_sharing->file, &mapping))
			return refuse(request, -ENOTSUP,
				      "the range is a shared mapping of the program's own");
		if (!rdmux_extents_cover(&rdmux_sharing->extents, span.file_offset, span.length))
			return refuse(request, -ENOTSUP,
				      "the range was grown with mremap while registered");
		return 0;
	}
	if (!request->private_count++)
		request->hazards = rdmux_hazards_assess();
	request->private_bytes += span.length;
	if (request->policy != RDMUX_SHARE_VOUCHED_BUFFER)
		return 0;
	if (mapping.inode)
		return refuse(request, -ENOTSUP, "the range is mapped from a file");
	if (rdmux_hazards_is_stack(&request->hazards, &mapping, span))
		return refuse(request, -ENOTSUP, "the range is on a stack");
	return 0;
}

/* For a request that has private pages: may they move now? */
static int check_policy(struct rdmux_share_request *request)
{
	const struct rdmux_hazards *hazards = &request->hazards;
	bool buffer = request->policy == RDMUX_SHARE_VOUCHED_BUFFER;

	if (hazards->pinned && request->policy != RDMUX_SHARE_VOUCHED_WINDOW)
		return refuse(request, -EBUSY,
			      "the process has pinned pages (VmPin or io_uring), which the kernel "
			      "may be writing to");
	if (hazards->threads && request->policy == RDMUX_SHARE_WINDOW)
		return refuse(request, -EBUSY,
			      "the program has other threads, which may be using the pages; vouch "
			      "for it with --direct map");
	if (hazards->threads && buffer && hazards->guard == RDMUX_GUARD_NONE)
		return refuse(request, -EBUSY,
			      "the program has other threads, and userfaultfd is not available to "
			      "guard their stores");
	/* Buffers work without being shared, and leave half to windows, which may be mapped. */
	if (rdmux_sharing->extents.ranges + request->private_count >
	    RDMUX_SHARED_RANGES_MAX / (buffer ? 2 : 1))
		return refuse(request, -ENOSPC, "the process has too many shared ranges");
	if (buffer &&
	    !rdmux_throttle_allows(&rdmux_sharing->throttle, request->private_bytes, rdmux_now()))
		return refuse(request, -EBUSY,
			      "registrations of this size have been too short-lived to repay it");
	return 0;
}

int rdmux_share_survey(void *argument)
{
	struct rdmux_share_request *request = argument;

	if (!request->length || (request->start | request->length) % rdmux_system_page_size() ||
	    request->length > UINTPTR_MAX - request->start)
		return refuse(request, -EINVAL, "the range is not whole pages");

	RDMUX_WALK(walk, request->start, request->start + request->length);
	int err = 0;

	if (walk.file < 0)
		return refuse(request, walk.file, "/proc/self/maps cannot be opened");
	while (!err && walk.position < walk.end)
		err = survey_mapping(request, &walk);
	return err || !request->private_count ? err : check_policy(request);
}
