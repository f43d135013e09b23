/* connection.h: the calls of fi_cm(3): names, passive endpoints, and FI_EP_MSG's connections. */
#ifndef RDMUX_OFI_ENDPOINT_CONNECTION_H
#define RDMUX_OFI_ENDPOINT_CONNECTION_H

#include <rdma/fi_cm.h>

#include "ofi/endpoint/peer.h"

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

/* The passive side's calls, made with no lock held. */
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

/* Hold the engine lock. Tells the program that the connection of an FI_EP_MSG is over. */
void ofi_connection_announce_end(struct ofi_endpoint *endpoint);

#endif
