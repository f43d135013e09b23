/* domain.h: a domain, which is a space of memory keys. Opening the first starts the engine. */
#ifndef RDMUX_OFI_DOMAIN_DOMAIN_H
#define RDMUX_OFI_DOMAIN_DOMAIN_H

#include "core/endpoint.h"
#include "ofi/provider.h"

struct ofi_domain {
	struct fid_domain fid;
	atomic_uint users;
	struct ofi_fabric *fabric;
	uint32_t number; /* the engine's domain for the program's keys */
	uint32_t address_format;
	bool virtual_addresses, chooses_keys;
	_Atomic uint64_t last_key;
	struct ofi_eq *eq;
	bool reports_registrations;
	/* Where peers take part in large messages, with keys of its own: see transfer.h. */
	struct rdmux_endpoint transfers;
};

static inline struct ofi_domain *ofi_domain_of(struct fid *fid)
{
	return rdmux_container_of(fid, struct ofi_domain, fid.fid);
}

int ofi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain_out,
		    void *context);

/* With no lock held. Opens an endpoint of the engine, and its QPC, to the keys of @domain. */
int ofi_qpc_open(struct rdmux_endpoint *qpc, const struct rdmux_endpoint_ops *ops, uint32_t domain,
		 uint8_t rights);

#endif
