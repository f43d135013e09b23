#include "runtime/hook.h"

#include <errno.h>
#include <stdlib.h>

#include "core/responder.h"
#include "core/state.h"
#include "debug/check/inflight.h"
#include "debug/check/registration.h"
#include "debug/check/terms.h"
#include "debug/control.h"
#include "debug/fault/fault.h"
#include "debug/fault/inject.h"
#include "debug/fault/outage.h"
#include "debug/trace/capture.h"
#include "debug/trace/trace.h"
#include "util/log.h"
#include "util/settings.h"

atomic_uint rdmux_hooks;

int rdmux_hooks_start(void)
{
	const struct rdmux_settings *settings = rdmux_settings();
	char why[RDMUX_FAULT_TEXT];
	int err = settings->trace ? rdmux_capture_open(settings->trace) : 0;

	if (err)
		return err;
	if (settings->trace)
		rdmux_hook_enable(RDMUX_HOOK_TRACE);
	rdmux_control_open();
	if (!settings->faults || !rdmux_faults_add(settings->faults, why))
		return 0;
	rdmux_complain("cannot start: --fault: %s", why);
	return -EINVAL;
}

void rdmux_hooks_forget(void)
{
	rdmux_capture_close();
	rdmux_faults_forget();
}

void rdmux_hook_post(struct rdmux_channel *channel, struct rdmux_request *request)
{
	if (rdmux_checking())
		rdmux_terms_declare(channel, request);
	if (rdmux_hooked_for(RDMUX_HOOK_FAULT))
		rdmux_faults_choose(channel, request);
	rdmux_delay_enqueue(channel, request);
}

enum rdmux_hook_step rdmux_hook_start(struct rdmux_channel *channel, struct rdmux_request *request)
{
	enum rdmux_hook_step step = RDMUX_HOOK_GO;

	if (channel->offset || request->operation == RDMUX_LOCAL)
		return step;
	if (rdmux_hooked_for(RDMUX_HOOK_FAULT))
		step = rdmux_inject_request(channel, request);
	if (step == RDMUX_HOOK_GO)
		rdmux_trace_sent(channel, request, NULL);
	return step;
}

void rdmux_hook_refused(struct rdmux_channel *channel, const struct rdmux_syndrome *refusal)
{
	rdmux_trace_refused(channel, refusal);
}

void rdmux_hook_close(struct rdmux_channel *channel)
{
	if (rdmux_hooked_for(RDMUX_HOOK_FAULT))
		rdmux_delay_discard(channel);
}

enum rdmux_reason rdmux_hook_admit(const struct rdmux_responder *responder,
				   const struct rdmux_intake *in)
{
	if (rdmux_checking())
		rdmux_terms_check_packet(responder, in);
	return rdmux_inject_packet(responder, in);
}

void rdmux_hook_scatter(const struct rdmux_intake *in)
{
	if (rdmux_checking())
		rdmux_inflights_excuse_slice(in->iov, in->iov_count, in->packet.offset,
					     in->packet.count);
}

bool rdmux_hook_access(const struct rdmux_region *region, uint64_t address, uint64_t length,
		       bool writing)
{
	return !rdmux_checking() || rdmux_registration_serve(region, address, length, writing);
}

void rdmux_hook_taken(const struct rdmux_responder *responder, const struct rdmux_intake *in)
{
	if (rdmux_hooked_for(RDMUX_HOOK_TRACE))
		rdmux_trace_taken(responder, in);
}

bool rdmux_hook_watches_qpcs(void)
{
	return rdmux_outages_watch_qpcs();
}

void rdmux_hook_deliver(struct rdmux_channel *channel, struct rdmux_request *request,
			const struct rdmux_syndrome *failure)
{
	bool hidden =
		channel->unreliable && failure && failure->reason != RDMUX_REASON_INJECTED_LOCAL;

	channel->ops->complete(channel, request, hidden ? NULL : failure);
}

void rdmux_hook_complete(struct rdmux_channel *channel, struct rdmux_request *request,
			 const struct rdmux_syndrome *failure)
{
	rdmux_trace_completed(channel, request, failure);
	if (request->notes.is_copy) {
		free(request);
		return;
	}
	if (failure)
		rdmux_delay_flush(channel);
	else if (rdmux_delay_completion(channel, request))
		return;
	if (channel->state != RDMUX_CHANNEL_CLOSED)
		rdmux_hook_deliver(channel, request, failure);
}
