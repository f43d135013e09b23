/* survey.c: the rules for which ranges may be shared. */
#include "mem/remap/state.h"
#include "util/clock.h"
#include "util/system.h"

static int refuse(const char **why, int err, const char *cause)
{
	*why = cause;
	return err;
}

static int survey_private(const struct rdmux_share_request *request,
			  const struct rdmux_mapping *mapping, struct rdmux_span span,
			  struct rdmux_share_survey *survey, const char **why)
{
	if (!survey->private_bytes)
		survey->hazards = rdmux_hazards_assess(request->frame);
	survey->private_bytes += span.length;
	survey->private_count++;
	if (request->policy != RDMUX_SHARE_VOUCHED_BUFFER)
		return 0;
	if (mapping->inode)
		return refuse(why, -ENOTSUP, "the range is mapped from a file");
	if (rdmux_hazards_is_stack(&survey->hazards, mapping, span))
		return refuse(why, -ENOTSUP, "the range is on a stack");
	return 0;
}

static int survey_shared(const struct rdmux_share_state *state, const struct rdmux_mapping *part,
			 const char **why)
{
	if (!rdmux_page_file_backs(&state->file, part))
		return refuse(why, -ENOTSUP, "the range is a shared mapping of the program's own");
	if (!rdmux_pieces_cover(&state->pieces, part->file_offset, part->end - part->start))
		return refuse(why, -ENOTSUP, "the range was grown with mremap while registered");
	return 0;
}

static int survey_mappings(const struct rdmux_share_state *state,
			   const struct rdmux_share_request *request,
			   struct rdmux_share_survey *survey, const char **why)
{
	uintptr_t position = request->start;
	uintptr_t end = request->start + request->length;
	struct rdmux_mappings walk;
	struct rdmux_mapping mapping;
	int err = rdmux_mappings_open(&walk, position, end);

	if (err)
		return refuse(why, err, "/proc/self/maps cannot be opened");
	while (!err && position < end) {
		if (rdmux_mappings_adjacent(&walk, &mapping) <= 0 ||
		    !(mapping.protection & PROT_READ)) {
			err = refuse(why, -EFAULT, "part of the range is unmapped or unreadable");
			break;
		}

		struct rdmux_mapping part = mapping;

		rdmux_mapping_cut(&part, position, end);
		position = part.end;
		survey->mapping_count++;
		err = part.shared ? survey_shared(state, &part, why)
				  : survey_private(request, &mapping, rdmux_span_of(&part), survey,
						   why);
	}
	rdmux_mappings_close(&walk);
	return err;
}

int rdmux_share_survey(const struct rdmux_share_state *state,
		       const struct rdmux_share_request *request, struct rdmux_share_survey *survey,
		       const char **why)
{
	*survey = (struct rdmux_share_survey){ 0 };
	if (!request->length || (request->start | request->length) % rdmux_system_page_size() ||
	    request->length > UINTPTR_MAX - request->start)
		return refuse(why, -EINVAL, "the range is not whole pages");

	int err = survey_mappings(state, request, survey, why);

	if (err || !survey->private_bytes)
		return err;

	bool buffer = request->policy == RDMUX_SHARE_VOUCHED_BUFFER;
	const char *objection = rdmux_hazards_objection(&survey->hazards, request->policy);

	if (objection)
		return refuse(why, -EBUSY, objection);
	/* Buffers work without being shared, and leave half to windows, which may be mapped. */
	if (state->pieces.extents + survey->private_count > RDMUX_EXTENTS_MAX / (buffer ? 2 : 1))
		return refuse(why, -ENOSPC, "the process has too many shared ranges");
	if (buffer && !rdmux_payoff_expected(&state->payoff, survey->private_bytes, rdmux_now()))
		return refuse(why, -EBUSY,
			      "registrations of this size have been too short-lived to repay it");
	return 0;
}
