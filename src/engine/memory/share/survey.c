/* survey.c: the rules for which ranges may be shared. */
#include "engine/memory/share/state.h"
#include "engine/memory/share/system.h"
#include "util/clock.h"

/* A range costs up to five mappings, of the 65,530 that Linux allows a process by default. */
#define BUDGET (RDMUX_PIECES_MAX / 2)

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
	if (request->policy == RDMUX_SHARE_ALWAYS)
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
		if (rdmux_mappings_next(&walk, &mapping) <= 0 || mapping.start > position ||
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

static bool within_budget(const struct rdmux_share_state *state, enum rdmux_share_policy policy,
			  size_t mapping_count)
{
	size_t budget = policy == RDMUX_SHARE_ALWAYS ? RDMUX_PIECES_MAX : BUDGET;

	/* Each mapping becomes a piece, or splits up to two. */
	return RDMUX_MAX(state->run_count, state->pieces.count) + 2 * mapping_count <= budget;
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

	if (err)
		return err;
	if (!within_budget(state, request->policy, survey->mapping_count))
		return refuse(why, -ENOSPC, "the process has too many shared ranges");
	if (!survey->private_bytes)
		return 0;

	const char *objection = rdmux_hazards_objection(&survey->hazards, request->policy);

	if (objection)
		return refuse(why, -EBUSY, objection);
	if (request->policy != RDMUX_SHARE_ALWAYS &&
	    !rdmux_payoff_expected(&state->payoff, survey->private_bytes, rdmux_now()))
		return refuse(why, -EBUSY,
			      "registrations of this size have been too short-lived to repay it");
	return 0;
}
