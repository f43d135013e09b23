/*
 * check.c: --check. A request's buffers are in flight until its context is read from the CQ. One
 * that the program can learn of in another way, such as a counter, is not followed.
 */
#include "debug/check/inflight.h"
#include "mem/mappings.h"
#include "ofi/data/transmit.h"

static bool is_followed(const struct ofi_endpoint *endpoint, const struct ofi_report *report)
{
	return endpoint->tx.cq && ofi_is_wanted(&endpoint->tx, report->flags) &&
	       !(report->flags & OFI_SILENT) &&
	       !endpoint->counters[report->kind & FI_SEND ? OFI_COUNT_SEND : OFI_COUNT_WRITE];
}

static const char *family_of(const struct ofi_work *work)
{
	if (work->request.operation == RDMUX_SEND)
		return work->report.kind & FI_TAGGED ? "fi_tsend" : "fi_send";
	return work->request.operation == RDMUX_WRITE ? "fi_write" : "fi_read";
}

static bool is_mapped(const struct rdmux_request *request)
{
	for (unsigned i = 0; i < request->iov_count; i++)
		if (request->iov[i].iov_len &&
		    rdmux_mappings_have_holes(request->iov[i].iov_base, request->iov[i].iov_len))
			return false;
	return true;
}

bool ofi_check_begin(struct ofi_endpoint *endpoint, const struct ofi_work *work)
{
	const struct rdmux_request *request = &work->request;
	bool fills = request->operation >= RDMUX_READ;
	bool followed = is_followed(endpoint, &work->report);
	bool copied = !fills && work->report.flags & FI_INJECT;
	struct rdmux_call call;

	if (!followed && !fills)
		return false;
	rdmux_call_capture(&call, family_of(work));
	rdmux_engine_guard();
	if (!followed) {
		rdmux_inflights_excuse(request->iov, request->iov_count);
		return false;
	}

	/* One with nothing to check still stands for its completion, should contexts repeat. */
	unsigned count = copied || !is_mapped(request) ? 0 : request->iov_count;
	struct rdmux_inflight *inflight = rdmux_inflight_begin(&call, request->iov, count, fills);

	if (!inflight)
		return false;
	inflight->id = (uintptr_t)work->report.context;
	inflight->what = request->operation == RDMUX_SEND ? "send" : fills ? "read" : "write";
	rdmux_list_append(&endpoint->tx.cq->inflights, &inflight->node);
	return true;
}

void ofi_check_cancel(struct ofi_endpoint *endpoint, const struct ofi_work *work)
{
	struct rdmux_list *inflights = &endpoint->tx.cq->inflights;

	rdmux_engine_guard();
	for (struct rdmux_list *node = inflights->prev; node != inflights; node = node->prev) {
		if (rdmux_inflight_of(node)->id == (uintptr_t)work->report.context) {
			rdmux_inflight_cancel(rdmux_inflight_of(node));
			break;
		}
	}
}
