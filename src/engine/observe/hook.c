#include "engine/observe/hook.h"

#include "engine/channel/state.h"
#include "engine/observe/check/terms.h"

atomic_uint rdmux_hooks;

void rdmux_hook_post(struct rdmux_channel *channel, struct rdmux_request *request)
{
	if (rdmux_checking())
		rdmux_terms_declare(channel, request);
	rdmux_channel_enqueue(channel, request);
}

void rdmux_hook_complete(struct rdmux_channel *channel, struct rdmux_request *request,
			 const struct rdmux_verdict *failure)
{
	channel->ops->complete(channel, request, channel->unreliable ? NULL : failure);
}
