/* status_paths.c: puts into words why a link takes the paths that it does. */
#include <errno.h>

#include "cli/status_report.h"

const char *cli_region_cause(const struct cli_process *process,
			     const struct rdmux_status_region *region)
{
	const char *cause = process->header.causes[region->cause % RDMUX_STATUS_CAUSES];

	return cause[0] ? cause : "the cause was not recorded";
}

struct sharing {
	size_t shared;
	size_t unshared[RDMUX_STATUS_CAUSES];
	const struct rdmux_status_region *examples[RDMUX_STATUS_CAUSES];
	unsigned commonest;
};

static struct sharing survey(const struct cli_process *process)
{
	struct sharing sharing = { 0 };

	for (size_t i = 0; i < process->region_count; i++) {
		const struct rdmux_status_region *region = &process->regions[i];
		unsigned cause = region->cause % RDMUX_STATUS_CAUSES;

		if (region->shared_length) {
			sharing.shared++;
			continue;
		}
		sharing.examples[cause] = region;
		if (++sharing.unshared[cause] > sharing.unshared[sharing.commonest])
			sharing.commonest = cause;
	}
	return sharing;
}

json_t *cli_report_sharing(const struct cli_process *process)
{
	struct sharing sharing = survey(process);
	json_t *causes = json_array();

	for (unsigned cause = 0; cause < RDMUX_STATUS_CAUSES; cause++) {
		const struct rdmux_status_region *example = sharing.examples[cause];

		if (example)
			json_array_append_new(
				causes,
				json_pack("{sIso}", "regions", (json_int_t)sharing.unshared[cause],
					  "why",
					  cli_json_text(cli_region_cause(process, example))));
	}
	return json_pack("{sIsIso}", "regions", (json_int_t)process->region_count, "shared",
			 (json_int_t)sharing.shared, "not_shared", causes);
}

/* @usable is JSON's true, false or, where we cannot tell, null. */
static json_t *verdict(json_t *usable, const char *why)
{
	return json_pack("{soso}", "usable", usable, "why", cli_json_text(why));
}

static const char *why_tcp(const struct cli_process *process, const struct rdmux_status_link *link)
{
	if (!IN6_ARE_ADDR_EQUAL(&link->peer.address.host, &process->header.identity.address.host))
		return "the peer is on another host";
	return process->header.transport == RDMUX_TRANSPORT_TCP ? "--transport tcp is set"
								: "the peer has --transport tcp";
}

/* What rules out both forms of the direct path, or NULL. */
static const char *obstacle(const struct cli_process *process, const struct rdmux_status_link *link,
			    const struct cli_process *peer)
{
	if (link->tcp)
		return why_tcp(process, link);
	if (!link->up)
		return "the link is not up yet";
	if (process->header.direct == RDMUX_DIRECT_NONE)
		return "--direct none is set";
	if (peer && peer->header.direct == RDMUX_DIRECT_NONE)
		return "the peer has --direct none";
	return link->direct ? NULL : "the peer's table of keys could not be mapped";
}

static json_t *validate_map(const struct cli_process *peer)
{
	if (!peer)
		return verdict(json_null(), "the peer's regions are out of sight");
	if (!peer->region_count)
		return verdict(json_false(), "the peer has no region with remote access");

	struct sharing sharing = survey(peer);
	const struct rdmux_status_region *example = sharing.examples[sharing.commonest];
	char why[256];

	snprintf(why, sizeof(why), "the peer shares the pages of %zu of its %zu regions%s%s",
		 sharing.shared, peer->region_count, example ? "; not shared because " : "",
		 example ? cli_region_cause(peer, example) : "");
	return verdict(json_boolean(sharing.shared), why);
}

static json_t *validate_cma(uint32_t error)
{
	const char *cause = strerrordesc_np((int)error);
	char why[256];

	if (!error)
		return verdict(json_true(), "the kernel allows cross-memory attach");
	if (error == ESRCH)
		return verdict(json_false(), "the peer is in a PID namespace out of sight");
	snprintf(why, sizeof(why), "cross-memory attach was refused: %s; see rdmux doctor",
		 cause ? cause : "an unknown error");
	return verdict(json_false(), why);
}

json_t *cli_report_paths(const struct cli_process *process, const struct rdmux_status_link *link,
			 const struct cli_process *peer)
{
	const char *why_not = obstacle(process, link, peer);

	return json_pack("{sososo}", link->tcp ? "tcp" : "shm",
			 verdict(json_true(), link->tcp ? why_not : "the peer is on this host"),
			 "map", why_not ? verdict(json_false(), why_not) : validate_map(peer),
			 "cma",
			 why_not ? verdict(json_false(), why_not) : validate_cma(link->cma_error));
}
