#include "ofi/domain/domain.h"

#include <stdlib.h>

#include "init/start.h"
#include "ofi/data/atomic.h"
#include "ofi/data/transfer.h"
#include "ofi/domain/av.h"
#include "ofi/domain/mr.h"
#include "ofi/endpoint/contexts.h"
#include "ofi/queues/counter.h"
#include "ofi/queues/eq.h"
#include "ofi/queues/poll.h"
#include "runtime/engine.h"
#include "util/log.h"

int ofi_qpc_open(struct rdmux_endpoint *qpc, const struct rdmux_endpoint_ops *ops, uint32_t domain,
		 uint8_t rights)
{
	const struct rdmux_qpc open = {
		.domain = domain,
		.state = RDMUX_QPC_OPEN,
		.service = RDMUX_SERVICE_LIBFABRIC,
		.rights = rights,
		.read_depth = UINT8_MAX,
	};
	int err = rdmux_engine_start();

	if (err)
		return err;
	rdmux_engine_lock();
	err = rdmux_endpoint_open(qpc, ops, RDMUX_ENDPOINT_ANY);
	if (!err)
		rdmux_endpoint_set_qpc(qpc, &open);
	rdmux_engine_unlock();
	return err;
}

static int domain_close(struct fid *fid)
{
	struct ofi_domain *domain = ofi_domain_of(fid);

	if (domain->users)
		return rdmux_refusal(FI_EBUSY,
				     "fi_close: the domain is still in use by endpoints, queues, "
				     "counters, MRs or address vectors; close them first");
	rdmux_engine_lock();
	rdmux_endpoint_close(&domain->transfers);
	rdmux_engine_unlock();
	if (domain->eq)
		ofi_eq_unbind(domain->eq, fid);
	domain->fabric->users--;
	free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ofi_domain *domain = ofi_domain_of(fid);

	if (other->fclass != FI_CLASS_EQ || domain->eq)
		return rdmux_refusal(FI_EINVAL,
				     "fi_domain_bind: a domain takes one EQ and nothing else");
	domain->eq = ofi_eq_bind(other);
	domain->reports_registrations = flags & FI_REG_MR;
	return 0;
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

int ofi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain_out,
		    void *context)
{
	struct ofi_domain *domain = calloc(1, sizeof(*domain));
	int err = domain ? ofi_qpc_open(&domain->transfers, &ofi_transfer_qpc_ops,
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
