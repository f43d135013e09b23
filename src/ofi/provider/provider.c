/* provider.c: what libfabric loads, and the fabrics and domains that all else is opened from. */
#include <rdma/providers/fi_prov.h>

#include "ofi/calls/calls.h"
#include "ofi/data/rendezvous.h"
#include "ofi/domain/mr.h"
#include "ofi/endpoint/setup.h"

static int domain_close(struct fid *fid)
{
	struct ofi_domain *domain = ofi_domain_of(fid);

	if (domain->users)
		return rdmux_refusal(FI_EBUSY,
				     "fi_close: the domain is still in use by endpoints, queues, "
				     "counters, MRs or address vectors; close them first");
	rdmux_engine_lock();
	rdmux_endpoint_close(&domain->rendezvous);
	rdmux_engine_unlock();
	ofi_eq_unbind(domain->eq, fid);
	domain->fabric->users--;
	free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ofi_domain *domain = ofi_domain_of(fid);
	int err = ofi_eq_bind(&domain->eq, other,
			      "fi_domain_bind: a domain takes one EQ and nothing else");

	if (!err)
		domain->reports_registrations = flags & FI_REG_MR;
	return err;
}

static int no_collectives(struct fid_domain *domain, enum fi_collective_op operation,
			  struct fi_collective_attr *attr, uint64_t flags)
{
	return rdmux_quiet_refusal(FI_ENOSYS,
				   "fi_query_collective: the provider has no collectives");
}

static struct fi_ops domain_fid_ops = OFI_FID_OPS(domain_close, domain_bind, ofi_no_control);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(domain_ops),
	.av_open = ofi_av_open,
	.cq_open = ofi_cq_open,
	.endpoint = ofi_endpoint_open,
	.scalable_ep = ofi_scalable_open,
	.cntr_open = ofi_counter_open,
	.poll_open = ofi_poll_set_open,
	.stx_ctx = ofi_shared_tx_open,
	.srx_ctx = ofi_shared_rx_open,
	.query_atomic = ofi_atomic_query,
	.query_collective = no_collectives,
};

static int domain_open(struct fid_fabric *fabric, struct fi_info *info,
		       struct fid_domain **domain_out, void *context)
{
	struct ofi_domain *domain = calloc(1, sizeof(*domain));
	int err = domain ? ofi_target_open(&domain->rendezvous, &ofi_rendezvous_target_ops,
					   rdmux_domain_allocate(), RDMUX_RIGHTS_ALL)
			 : -FI_ENOMEM;

	if (err) {
		free(domain);
		return err;
	}

	int mr_mode = info->domain_attr ? info->domain_attr->mr_mode : 0;

	ofi_fid_init(&domain->fid.fid, FI_CLASS_DOMAIN, &domain_fid_ops, context);
	domain->fid.ops = &domain_ops;
	domain->fid.mr = &ofi_mr_ops;
	domain->number = rdmux_domain_allocate();
	domain->address_format = info->addr_format;
	domain->virtual_addresses = mr_mode & (FI_MR_BASIC | FI_MR_VIRT_ADDR);
	domain->chooses_keys = mr_mode & (FI_MR_BASIC | FI_MR_PROV_KEY);
	domain->fabric = ofi_fabric_of(fabric);
	domain->fabric->users++;
	*domain_out = &domain->fid;
	return 0;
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
	.domain = domain_open,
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
