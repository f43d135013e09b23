/* provider.c: what libfabric loads, and the fabric object. Neither starts the engine. */
#include "ofi/provider.h"

#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <stdlib.h>

#include "ofi/domain/domain.h"
#include "ofi/endpoint/connection.h"
#include "ofi/queues/eq.h"
#include "ofi/queues/wait.h"
#include "util/log.h"

int ofi_no_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return -FI_ENOSYS;
}

int ofi_no_control(struct fid *fid, int command, void *argument)
{
	return -FI_ENOSYS;
}

int ofi_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	return -FI_ENOSYS;
}

const char *ofi_return_text(const char *text, char *buffer, size_t length)
{
	if (!buffer || !length)
		return text;
	snprintf(buffer, length, "%s", text);
	return buffer;
}

static int fabric_close(struct fid *fid)
{
	struct ofi_fabric *fabric = rdmux_container_of(fid, struct ofi_fabric, fid.fid);

	if (fabric->users)
		return rdmux_refusal(FI_EBUSY,
				     "fi_close: the fabric is still in use by domains, EQs, wait "
				     "sets or passive endpoints; close them first");
	ofi_requests_drop(fabric);
	free(fabric);
	return 0;
}

static struct fi_ops fabric_fid_ops = OFI_FID_OPS(fabric_close, ofi_no_bind, ofi_no_control);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(fabric_ops),
	.domain = ofi_domain_open,
	.passive_ep = ofi_passive_open,
	.eq_open = ofi_eq_open,
	.wait_open = ofi_wait_set_open,
	.trywait = ofi_trywait,
};

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric_out, void *context)
{
	struct ofi_fabric *fabric = calloc(1, sizeof(*fabric));

	if (!fabric)
		return -FI_ENOMEM;
	ofi_fid_init(&fabric->fid.fid, FI_CLASS_FABRIC, &fabric_fid_ops, context);
	fabric->fid.ops = &fabric_ops;
	fabric->fid.api_version = attr->api_version;
	rdmux_list_init(&fabric->requests);
	*fabric_out = &fabric->fid;
	return 0;
}

static struct fi_provider provider = {
	.name = OFI_NAME,
	.version = FI_VERSION(RDMUX_VERSION_MAJOR, RDMUX_VERSION_MINOR),
	.getinfo = ofi_getinfo,
	.fabric = fabric_open,
};

RDMUX_API struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
	/* libfabric hides a provider from programs that ask for a later version than it names. */
	provider.fi_version = fi_version();
	return &provider;
}
