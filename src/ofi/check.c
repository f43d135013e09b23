#include "ofi/check.h"

#include <stdlib.h>

#include "debug/check/objects.h"
#include "mem/mappings.h"
#include "runtime/engine.h"
#include "util/settings.h"

#define ID_NAME "context"

static bool is_followed(const struct ofi_endpoint *endpoint, const struct ofi_report *report)
{
	return endpoint->tx.cq && (!endpoint->tx.selective || report->flags & FI_COMPLETION) &&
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

bool ofi_check_lend(struct ofi_endpoint *endpoint, const struct ofi_work *work)
{
	const struct rdmux_request *request = &work->request;
	bool fills = request->operation >= RDMUX_READ;
	bool followed = is_followed(endpoint, &work->report);
	bool copied = !fills && work->report.flags & FI_INJECT;
	struct rdmux_call call;
	struct rdmux_inflight *inflight = NULL;

	if (!followed && !fills)
		return false;
	rdmux_call_capture(&call, family_of(work));
	rdmux_engine_lock();
	/* One with nothing to check still stands for its completion, should contexts repeat. */
	if (followed)
		inflight = rdmux_inflight_begin(
			&call, request->iov, copied || !is_mapped(request) ? 0 : request->iov_count,
			fills);
	else
		rdmux_inflights_excuse(request->iov, request->iov_count);
	if (inflight) {
		inflight->id = (uintptr_t)work->report.context;
		inflight->what = request->operation == RDMUX_SEND ? "send"
				 : fills                          ? "read"
								  : "write";
		rdmux_list_append(&endpoint->tx.cq->inflights, &inflight->node);
	}
	rdmux_engine_unlock();
	return inflight;
}

void ofi_check_take_back(struct ofi_endpoint *endpoint, const struct ofi_work *work)
{
	struct rdmux_list *inflights = &endpoint->tx.cq->inflights;

	rdmux_engine_lock();
	for (struct rdmux_list *node = inflights->prev; node != inflights; node = node->prev) {
		if (rdmux_inflight_of(node)->id == (uintptr_t)work->report.context) {
			rdmux_inflight_cancel(rdmux_inflight_of(node));
			break;
		}
	}
	rdmux_engine_unlock();
}

/* Of requests that share a context, the program can assume no more than that the oldest is done. */
static void settle(struct ofi_cq *cq, const void *context, bool success)
{
	rdmux_list_for_each(node, &cq->inflights) {
		struct rdmux_inflight *inflight = rdmux_inflight_of(node);

		if (inflight->id != (uintptr_t)context)
			continue;
		if (success)
			rdmux_inflight_end(inflight, ID_NAME);
		else
			rdmux_inflight_cancel(inflight);
		return;
	}
}

/* Every format of entry begins with the context. */
static ssize_t taken(struct fid_cq *fid, const uint8_t *entries, ssize_t count)
{
	struct ofi_cq *cq = ofi_cq_of(&fid->fid);

	if (count <= 0)
		return count;
	rdmux_engine_lock();
	for (ssize_t i = 0; i < count; i++) {
		struct fi_cq_entry entry;

		memcpy(&entry, entries + i * cq->entry_size, sizeof(entry));
		settle(cq, entry.op_context, true);
	}
	rdmux_engine_unlock();
	return count;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t room, fi_addr_t *sources)
{
	return taken(fid, entries, ofi_cq_ops.readfrom(fid, entries, room, sources));
}

static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t room)
{
	return cq_readfrom(fid, entries, room, NULL);
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *entries, size_t room, fi_addr_t *sources,
			    const void *condition, int timeout)
{
	return taken(fid, entries,
		     ofi_cq_ops.sreadfrom(fid, entries, room, sources, condition, timeout));
}

static ssize_t cq_sread(struct fid_cq *fid, void *entries, size_t room, const void *condition,
			int timeout)
{
	return cq_sreadfrom(fid, entries, room, NULL, condition, timeout);
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	ssize_t count = ofi_cq_ops.readerr(fid, entry, flags);

	if (count > 0) {
		rdmux_engine_lock();
		settle(ofi_cq_of(&fid->fid), entry->op_context, false);
		rdmux_engine_unlock();
	}
	return count;
}

void ofi_check_cq(struct ofi_cq *cq)
{
	rdmux_list_init(&cq->inflights);
	if (!rdmux_checking())
		return;
	cq->checking_ops = ofi_cq_ops;
	cq->checking_ops.read = cq_read;
	cq->checking_ops.readfrom = cq_readfrom;
	cq->checking_ops.sread = cq_sread;
	cq->checking_ops.sreadfrom = cq_sreadfrom;
	cq->checking_ops.readerr = cq_readerr;
	cq->fid.ops = &cq->checking_ops;
}

void ofi_check_forget(struct ofi_cq *cq)
{
	if (!cq || !rdmux_checking())
		return;
	rdmux_engine_lock();
	rdmux_inflights_cancel(&cq->inflights);
	rdmux_engine_unlock();
}

/* An object's operations, with a close that tells the list. */
struct listed_ops {
	struct fi_ops ops;
	const struct fi_ops *plain;
};

static int close_listed(struct fid *fid)
{
	struct listed_ops *listed = rdmux_container_of(fid->ops, struct listed_ops, ops);
	int err = listed->plain->close(fid);

	if (!err) {
		rdmux_object_gone(listed);
		free(listed);
	}
	return err;
}

void ofi_check_list(struct fid *fid)
{
	static const struct {
		const char *kind, *call;
	} classes[] = {
		[FI_CLASS_FABRIC] = { "a fabric", "fi_fabric" },
		[FI_CLASS_DOMAIN] = { "a domain", "fi_domain" },
		[FI_CLASS_EP] = { "an endpoint", "fi_endpoint" },
		[FI_CLASS_SEP] = { "a scalable endpoint", "fi_scalable_ep" },
		[FI_CLASS_SRX_CTX] = { "a shared receive context", "fi_srx_context" },
		[FI_CLASS_STX_CTX] = { "a shared transmit context", "fi_stx_context" },
		[FI_CLASS_PEP] = { "a passive endpoint", "fi_passive_ep" },
		[FI_CLASS_AV] = { "an address vector", "fi_av_open" },
		[FI_CLASS_MR] = { "an MR", "fi_mr_reg" },
		[FI_CLASS_EQ] = { "an EQ", "fi_eq_open" },
		[FI_CLASS_CQ] = { "a CQ", "fi_cq_open" },
		[FI_CLASS_CNTR] = { "a counter", "fi_cntr_open" },
		[FI_CLASS_WAIT] = { "a wait set", "fi_wait_open" },
		[FI_CLASS_POLL] = { "a poll set", "fi_poll_open" },
	};
	const struct rdmux_settings *settings = rdmux_settings();

	if (!settings || !settings->leaks || fid->fclass >= RDMUX_COUNT(classes) ||
	    !classes[fid->fclass].kind)
		return;

	struct listed_ops *listed = malloc(sizeof(*listed));

	if (!listed)
		return;
	*listed = (struct listed_ops){ *fid->ops, fid->ops };
	listed->ops.close = close_listed;
	fid->ops = &listed->ops;
	rdmux_object_made(listed, classes[fid->fclass].kind, classes[fid->fclass].call);
}
