/*
 * provider.h: the limits of the libfabric provider, and what all its objects share.
 *
 * libfabric's error numbers are errno's, with a few more, so the engine's pass through unchanged.
 * The locks are taken in this order: the engine's, an endpoint's, a queue's or counter's.
 */
#ifndef RDMUX_OFI_BASE_PROVIDER_H
#define RDMUX_OFI_BASE_PROVIDER_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/endpoint.h"
#include "runtime/engine.h"
#include "util/log.h"

#define OFI_NAME "rdmux"
#define OFI_PROTOCOL_VERSION 1

#define OFI_MESSAGE_MAX (UINT64_C(1) << 40)
#define OFI_DATAGRAM_MAX 16384
#define OFI_INJECT_MAX 1024
#define OFI_IOV_MAX 4
/* Operations under way to one destination. Nothing limits the receives. */
#define OFI_QUEUE_DEPTH 1024
#define OFI_CONTEXTS_MAX 256
#define OFI_CM_DATA_MAX 256
/* The memory that the unexpected messages of one receive context may take. */
#define OFI_UNEXPECTED_MAX ((size_t)256 << 20)

#define OFI_ORDER_AFTER_READS (FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RMA_WAR | FI_ORDER_ATOMIC_WAR)

/* Each object counts those that refer to it in @users, and refuses to close while there are any. */
struct ofi_fabric {
	struct fid_fabric fid;
	atomic_uint users;
	struct rdmux_list requests; /* peers that wait for fi_accept or fi_reject; engine lock */
};

static inline struct ofi_fabric *ofi_fabric_of(struct fid_fabric *fid)
{
	return rdmux_container_of(fid, struct ofi_fabric, fid);
}

/* A space of memory keys. Opening the first starts the engine. */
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
	/* Where peers take part in large messages, with keys of its own: see rendezvous.h. */
	struct rdmux_endpoint rendezvous;
};

static inline struct ofi_domain *ofi_domain_of(struct fid *fid)
{
	return rdmux_container_of(fid, struct ofi_domain, fid.fid);
}

/* Do the program's error entries end in err_data_size? */
static inline bool ofi_has_error_sizes(const struct ofi_fabric *fabric)
{
	return FI_VERSION_GE(fabric->fid.api_version, FI_VERSION(1, 5));
}

/* From here on only fi_close may free the object, even if its making then fails. */
void ofi_fid_init(struct fid *fid, size_t class, struct fi_ops *ops, void *context);

/* With no lock held. Opens an endpoint of the engine, and its QPC, to the keys of @domain. */
int ofi_target_open(struct rdmux_endpoint *target, const struct rdmux_endpoint_ops *ops,
		    uint32_t domain, uint8_t rights);

int ofi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **info_out);

/* Copies @text to @buffer, if there is one, as the strerror calls do. */
const char *ofi_return_text(const char *text, char *buffer, size_t length);

int ofi_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int ofi_no_control(struct fid *fid, int command, void *argument);
int ofi_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

#define OFI_FID_OPS(on_close, on_bind, on_control)                                                 \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = (on_close), .bind = (on_bind),             \
		.control = (on_control), .ops_open = ofi_no_ops_open                               \
	}

#endif
