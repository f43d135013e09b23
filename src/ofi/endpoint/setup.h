/*
 * setup.h: how a program opens endpoints of each kind, binds, enables, connects and closes them.
 * Threading: hold no lock, unless a call says otherwise.
 */
#ifndef RDMUX_OFI_ENDPOINT_SETUP_H
#define RDMUX_OFI_ENDPOINT_SETUP_H

#include <rdma/fi_cm.h>

#include "ofi/data/peer.h"

/* An endpoint's transmit side takes nothing until it is used, so there is nothing to share. */
struct ofi_shared_tx {
	struct fid_stx fid;
	atomic_uint users;
	struct ofi_domain *domain;
};

static inline struct ofi_shared_tx *ofi_shared_tx_of(struct fid *fid)
{
	return rdmux_container_of(fid, struct ofi_shared_tx, fid.fid);
}

int ofi_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid_out,
		      void *context);
int ofi_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid_out,
		      void *context);
int ofi_tx_context_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
			struct fid_ep **fid_out, void *context);
int ofi_rx_context_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
			struct fid_ep **fid_out, void *context);
int ofi_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid_out,
		       void *context);
int ofi_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid_out,
		       void *context);

/* Also for passive endpoints and shared transmit contexts, where little of it applies. */
extern struct fi_ops_ep ofi_endpoint_ops;

int ofi_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags);
int ofi_endpoint_control(struct fid *fid, int command, void *argument);
int ofi_endpoint_enable(struct ofi_endpoint *endpoint);

struct ofi_passive {
	struct fid_pep fid;
	struct ofi_fabric *fabric;
	struct fi_info *info;
	struct ofi_eq *eq;
	struct ofi_port port; /* under the engine lock */
};

static inline struct ofi_passive *ofi_passive_of(struct fid *fid)
{
	return rdmux_container_of(fid, struct ofi_passive, fid.fid);
}

/* For active and passive endpoints alike. */
extern struct fi_ops_cm ofi_connection_ops;

int ofi_passive_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **fid_out,
		     void *context);
int ofi_passive_listen(struct fid_pep *fid);
int ofi_passive_reject(struct fid_pep *fid, fid_t handle, const void *data, size_t length);
void ofi_requests_drop(struct ofi_fabric *fabric);

/* Hold the engine lock. Gives a new endpoint the request, or the passive endpoint's name. */
int ofi_connection_adopt(struct ofi_endpoint *endpoint, struct fid *handle);

/* For every connection of FI_EP_MSG. */
void ofi_connection_event(struct rdmux_connection *connection, enum rdmux_connection_event event,
			  struct rdmux_connection_data data);

/* Waits, for a bounded time, until its peers have taken what is queued. */
void ofi_endpoint_drain(struct ofi_endpoint *endpoint);
/* Hold the engine lock. */
void ofi_drain_at_exit(struct ofi_endpoint *endpoint, bool wanted);

#endif
