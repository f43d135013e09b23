#include "ofi/endpoint/contexts.h"

#include <stdlib.h>

#include "ofi/endpoint/connection.h"
#include "ofi/endpoint/control.h"
#include "ofi/endpoint/datagram.h"
#include "runtime/engine.h"
#include "util/log.h"

/* Hands the program an endpoint that is complete, or frees one that could not be completed. */
static int finish(struct ofi_endpoint *endpoint, int err, struct fid_ep **fid_out)
{
	if (err)
		fi_close(&endpoint->handle.fid.fid);
	else
		*fid_out = &endpoint->handle.fid;
	return err;
}

static int take_name(struct ofi_endpoint *endpoint, const struct fi_info *info)
{
	int err;

	rdmux_engine_lock();
	if (endpoint->type == FI_EP_MSG && info->handle) {
		err = ofi_connection_adopt(endpoint, info->handle);
	} else {
		if (endpoint->type != FI_EP_MSG)
			endpoint->port.listener.request = ofi_datagram_request;
		err = ofi_port_bind(&endpoint->port, info->src_addr, info->src_addrlen);
	}
	ofi_endpoint_show(endpoint);
	rdmux_engine_unlock();
	return err;
}

int ofi_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid_out,
		      void *context)
{
	struct ofi_endpoint *endpoint;
	int err = ofi_endpoint_create(ofi_domain_of(&domain->fid), FI_CLASS_EP, info, context,
				      &endpoint);

	return err ? err : finish(endpoint, take_name(endpoint, info), fid_out);
}

int ofi_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid_out,
		      void *context)
{
	const struct fi_ep_attr *attr = info->ep_attr;
	struct ofi_endpoint *endpoint;

	if (!attr || attr->type == FI_EP_MSG || attr->rx_ctx_cnt > OFI_CONTEXTS_MAX ||
	    attr->tx_ctx_cnt > OFI_CONTEXTS_MAX)
		return rdmux_refusal(FI_EINVAL,
				     "fi_scalable_ep: it cannot be FI_EP_MSG, or have more than %u "
				     "contexts of a kind",
				     OFI_CONTEXTS_MAX);

	int err = ofi_endpoint_create(ofi_domain_of(&domain->fid), FI_CLASS_SEP, info, context,
				      &endpoint);

	if (err)
		return err;
	endpoint->rx_contexts = RDMUX_MAX(attr->rx_ctx_cnt, 1);
	endpoint->tx_contexts = RDMUX_MAX(attr->tx_ctx_cnt, 1);
	endpoint->contexts =
		calloc(endpoint->rx_contexts + endpoint->tx_contexts, sizeof(*endpoint->contexts));
	return finish(endpoint, endpoint->contexts ? take_name(endpoint, info) : -FI_ENOMEM,
		      fid_out);
}

static int open_context(struct ofi_endpoint *parent, size_t index, struct fi_info *info,
			struct fid_ep **fid_out, void *context)
{
	size_t class = index < parent->rx_contexts ? FI_CLASS_RX_CTX : FI_CLASS_TX_CTX;
	struct fi_ep_attr attr = { .type = parent->type };
	struct ofi_endpoint *endpoint;

	info->caps = parent->caps;
	info->ep_attr = &attr;

	int err = ofi_endpoint_create(parent->domain, class, info, context, &endpoint);

	info->ep_attr = NULL;
	if (err)
		return err;
	endpoint->order |= parent->order;
	if (!info->tx_attr)
		endpoint->handle.tx_flags = parent->handle.tx_flags;
	if (!info->rx_attr)
		endpoint->handle.rx_flags = parent->handle.rx_flags;
	rdmux_engine_lock();
	if (parent->contexts[index]) {
		err = rdmux_refusal(FI_EBUSY,
				    "that context of the scalable endpoint is open already");
	} else {
		parent->contexts[index] = endpoint;
		parent->users++;
		endpoint->parent = parent;
		endpoint->index = index;
	}
	rdmux_engine_unlock();
	return finish(endpoint, err, fid_out);
}

int ofi_tx_context_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
			struct fid_ep **fid_out, void *context)
{
	struct ofi_endpoint *parent =
		scalable->fid.fclass == FI_CLASS_SEP ? ofi_endpoint_of(&scalable->fid) : NULL;

	if (!parent || (size_t)index >= parent->tx_contexts)
		return rdmux_refusal(
			FI_EINVAL,
			"fi_tx_context: index %d is not below a scalable endpoint's tx_ctx_cnt",
			index);
	return open_context(parent, parent->rx_contexts + (size_t)index,
			    &(struct fi_info){ .tx_attr = attr }, fid_out, context);
}

int ofi_rx_context_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
			struct fid_ep **fid_out, void *context)
{
	struct ofi_endpoint *parent =
		scalable->fid.fclass == FI_CLASS_SEP ? ofi_endpoint_of(&scalable->fid) : NULL;

	if (!parent || (size_t)index >= parent->rx_contexts)
		return rdmux_refusal(
			FI_EINVAL,
			"fi_rx_context: index %d is not below a scalable endpoint's rx_ctx_cnt",
			index);
	return open_context(parent, (size_t)index, &(struct fi_info){ .rx_attr = attr }, fid_out,
			    context);
}

int ofi_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid_out,
		       void *context)
{
	struct fi_info info = { .rx_attr = attr,
				.ep_attr = &(struct fi_ep_attr){ .type = FI_EP_RDM } };
	struct ofi_endpoint *endpoint;
	int err = ofi_endpoint_create(ofi_domain_of(&domain->fid), FI_CLASS_SRX_CTX, &info, context,
				      &endpoint);

	return err ? err : finish(endpoint, 0, fid_out);
}

static int shared_tx_close(struct fid *fid)
{
	struct ofi_shared_tx *shared = ofi_shared_tx_of(fid);

	if (shared->users)
		return rdmux_refusal(FI_EBUSY, "fi_close: the shared context is still in use by "
					       "endpoints; close them first");
	shared->domain->users--;
	free(shared);
	return 0;
}

static struct fi_ops shared_tx_fid_ops = OFI_FID_OPS(shared_tx_close, ofi_no_bind, ofi_no_control);

int ofi_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid_out,
		       void *context)
{
	struct ofi_shared_tx *shared = calloc(1, sizeof(*shared));

	if (!shared)
		return -FI_ENOMEM;
	ofi_fid_init(&shared->fid.fid, FI_CLASS_STX_CTX, &shared_tx_fid_ops, context);
	shared->fid.ops = &ofi_endpoint_ops;
	shared->domain = ofi_domain_of(&domain->fid);
	shared->domain->users++;
	*fid_out = &shared->fid;
	return 0;
}
