/* status_records.c: what goes into the records of endpoints, links and regions. */
#include "net/link.h"
#include "runtime/status.h"

#define open_record(table, type) rdmux_container_of(rdmux_status_open(table), type, stamp)

struct rdmux_status_endpoint *rdmux_status_endpoint_open(void)
{
	return open_record(RDMUX_STATUS_ENDPOINT_TABLE, struct rdmux_status_endpoint);
}

void rdmux_status_endpoint_close(struct rdmux_status_endpoint *record)
{
	if (record)
		rdmux_status_close(RDMUX_STATUS_ENDPOINT_TABLE, &record->stamp);
}

void rdmux_status_describe(struct rdmux_status_endpoint *record,
			   const struct rdmux_status_description *description)
{
	rdmux_status_begin(&record->stamp);
	record->description = *description;
	rdmux_status_end(&record->stamp);
}

void rdmux_status_error(struct rdmux_status_endpoint *record, const char *status)
{
	rdmux_status_begin(&record->stamp);
	record->errors++;
	rdmux_status_text(record->last_error, "%s", status);
	rdmux_status_end(&record->stamp);
}

void rdmux_status_refusal(struct rdmux_status_endpoint *record, const struct rdmux_verdict *verdict)
{
	if (!record)
		return;
	rdmux_status_begin(&record->stamp);
	record->refusals++;
	record->last_refusal = *verdict;
	rdmux_status_end(&record->stamp);
}

void rdmux_status_link_show(struct rdmux_link *link)
{
	const struct rdmux_direct *direct = &link->direct;

	if (!link->shown) {
		link->shown = open_record(RDMUX_STATUS_LINK_TABLE, struct rdmux_status_link);
		link->counters = rdmux_status_has_place(&link->shown->stamp)
					 ? &link->shown->messages
					 : rdmux_status_settled();
		link->direct.cma_error = &link->shown->cma_error;
	}

	struct rdmux_status_link *record = link->shown;

	rdmux_status_begin(&record->stamp);
	record->peer = (struct rdmux_identity){ link->address, link->conn->peer.incarnation };
	record->up = link->state == RDMUX_LINK_UP;
	record->tcp = link->conn->stream;
	record->dialed = link->dialed;
	record->direct = direct->peer.table != NULL;
	record->segment = direct->our_lanes ? direct->annexes.file : -1;
	record->our_lanes = direct->annexes.ours;
	record->their_lanes = direct->annexes.theirs;
	rdmux_status_end(&record->stamp);
}

void rdmux_status_link_close(struct rdmux_link *link, bool inherited)
{
	struct rdmux_counters *settled = rdmux_status_begin_settling();

	if (!inherited)
		rdmux_link_add_counts(link, settled);
	rdmux_status_close(RDMUX_STATUS_LINK_TABLE, &link->shown->stamp);
	rdmux_status_end_settling();
}

void rdmux_status_region_show(struct rdmux_region *region)
{
	const struct rdmux_share *share = region->share;

	/* Those that were never considered for sharing are a front end's own, and short-lived. */
	if (!share && !region->why_unshared)
		return;
	if (!region->shown)
		region->shown = open_record(RDMUX_STATUS_REGION_TABLE, struct rdmux_status_region);

	struct rdmux_status_region *record = region->shown;

	rdmux_status_begin(&record->stamp);
	record->domain = region->domain;
	record->rights = (uint16_t)region->rights;
	record->key = region->key;
	record->address = (uintptr_t)region->start;
	record->length = region->length;
	record->shared_length = share && share->run_count ? share->length : 0;
	if (!record->shared_length)
		record->cause = rdmux_status_cause(share ? "it was inherited through fork"
							 : region->why_unshared);
	rdmux_status_end(&record->stamp);
}

void rdmux_status_region_close(struct rdmux_region *region)
{
	if (region->shown)
		rdmux_status_close(RDMUX_STATUS_REGION_TABLE, &region->shown->stamp);
	region->shown = NULL;
}
