/* pd.c: protection domains. */
#include "verbs/pd.h"

#include <stdlib.h>

#include "verbs/device.h"
#include "verbs/result.h"

RDMUX_API struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct rdmux_pd *pd = calloc(1, sizeof(*pd));

	if (!pd)
		return NULL;
	pd->domain = rdmux_domain_allocate();
	pd->ibv = (struct ibv_pd){ .context = context, .handle = pd->domain };
	rdmux_context_hold(context);
	return &pd->ibv;
}

RDMUX_API int ibv_dealloc_pd(struct ibv_pd *ibv_pd)
{
	struct rdmux_pd *pd = rdmux_pd(ibv_pd);
	int err = rdmux_check_unused(&pd->users, "ibv_dealloc_pd", "MRs, AHs, QPs or SRQs");

	if (err)
		return rdmux_as_errno(err);
	rdmux_context_release(ibv_pd->context);
	free(pd);
	return 0;
}
