#include "ofi/endpoint/endpoint.h"

#include <stdlib.h>

#include "ofi/check.h"
#include "ofi/data/atomic.h"
#include "ofi/data/calls.h"
#include "ofi/data/transfer.h"
#include "ofi/data/trigger.h"
#include "ofi/endpoint/connection.h"
#include "ofi/endpoint/contexts.h"
#include "ofi/endpoint/control.h"
#include "ofi/endpoint/drain.h"
#include "ofi/queues/eq.h"
#include "runtime/engine.h"
#include "util/log.h"

/* After this the engine knows nothing of the endpoint, and no peer touches the program's memory. */
static void disconnect(struct ofi_endpoint *endpoint)
{
	struct rdmux_list transfers = RDMUX_LIST_INIT(transfers);
	bool has_qpc = endpoint->qpc.ops;

	rdmux_engine_lock();
	ofi_drain_at_exit(endpoint, false);
	ofi_port_close(&endpoint->port);
	if (endpoint->parent)
		endpoint->parent->contexts[endpoint->index] = NULL;
	if (has_qpc)
		rdmux_endpoint_close(&endpoint->qpc);
	ofi_triggers_cancel(endpoint);
	rdmux_list_for_each(node, &endpoint->peers) {
		struct ofi_peer *peer = rdmux_container_of(node, struct ofi_peer, node);

		ofi_transfers_withdraw(peer, &transfers);
		ofi_peer_destroy(peer);
	}
	rdmux_list_remove(&endpoint->sharing);
	rdmux_engine_unlock();
	if (has_qpc)
		rdmux_endpoint_quiesce(&endpoint->qpc);
	ofi_transfers_release(&transfers);
}

static void unbind(struct ofi_endpoint *endpoint)
{
	for (size_t i = 0; i < OFI_COUNTS; i++)
		if (endpoint->counters[i])
			endpoint->counters[i]->waitable.users--;
	if (endpoint->tx.cq)
		endpoint->tx.cq->waitable.users--;
	if (endpoint->rx.cq)
		endpoint->rx.cq->waitable.users--;
	if (endpoint->av)
		endpoint->av->users--;
	if (endpoint->eq)
		ofi_eq_unbind(endpoint->eq, &endpoint->handle.fid.fid);
	if (endpoint->shared_tx)
		endpoint->shared_tx->users--;
	if (endpoint->receiver != &endpoint->own_receiver)
		rdmux_container_of(endpoint->receiver, struct ofi_endpoint, own_receiver)->users--;
	if (endpoint->parent)
		endpoint->parent->users--;
	endpoint->domain->users--;
}

static int endpoint_close(struct fid *fid)
{
	struct ofi_endpoint *endpoint = ofi_endpoint_of(fid);

	if (endpoint->users)
		return rdmux_refusal(FI_EBUSY,
				     "fi_close: the endpoint is still in use by aliases, contexts "
				     "or endpoints that share it; close them first");
	ofi_endpoint_drain(endpoint);
	disconnect(endpoint);
	ofi_check_forget(endpoint->tx.cq);
	unbind(endpoint);
	ofi_receiver_destroy(&endpoint->own_receiver);
	rdmux_hash_table_clear(&endpoint->destinations);
	rdmux_hash_table_clear(&endpoint->transfers);
	ofi_pool_destroy(&endpoint->operation_pool);
	ofi_pool_destroy(&endpoint->short_block_pool);
	ofi_pool_destroy(&endpoint->block_pool);
	ofi_pool_destroy(&endpoint->transfer_pool);
	rdmux_status_endpoint_close(endpoint->shown);
	free(endpoint->contexts);
	free(endpoint);
	return 0;
}

static struct fi_ops endpoint_fid_ops =
	OFI_FID_OPS(endpoint_close, ofi_endpoint_bind, ofi_endpoint_control);

static void init_handle(struct ofi_endpoint *endpoint, size_t class, const struct fi_info *info,
			void *context)
{
	endpoint->handle = (struct ofi_handle){
		.fid = { .ops = &ofi_endpoint_ops,
			 .cm = &ofi_connection_ops,
			 .msg = &ofi_message_ops,
			 .tagged = &ofi_tagged_ops,
			 .rma = &ofi_rma_ops,
			 .atomic = &ofi_atomic_ops },
		.endpoint = endpoint,
		.tx_flags = info->tx_attr ? info->tx_attr->op_flags : 0,
		.rx_flags = info->rx_attr ? info->rx_attr->op_flags : 0,
	};
	ofi_fid_init(&endpoint->handle.fid.fid, class, &endpoint_fid_ops, context);
}

/* An endpoint without the capability, or with the other direction only, lets no peer in. */
static uint8_t remote_rights(uint64_t caps)
{
	if (!(caps & (FI_RMA | FI_ATOMIC)))
		return 0;
	if (!(caps & (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)))
		return RDMUX_RIGHTS_ALL;
	return (caps & FI_REMOTE_READ ? RDMUX_RIGHT_READ : 0) |
	       (caps & FI_REMOTE_WRITE ? RDMUX_RIGHT_WRITE | RDMUX_RIGHT_ATOMIC : 0);
}

int ofi_endpoint_create(struct ofi_domain *domain, size_t class, const struct fi_info *info,
			void *context, struct ofi_endpoint **endpoint_out)
{
	enum fi_ep_type type = info->ep_attr ? info->ep_attr->type : FI_EP_UNSPEC;

	if (type != FI_EP_RDM && type != FI_EP_MSG && type != FI_EP_DGRAM)
		return rdmux_refusal(
			FI_EINVAL,
			"fi_endpoint: the type must be FI_EP_RDM, FI_EP_MSG or FI_EP_DGRAM");

	struct ofi_endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return -FI_ENOMEM;
	endpoint->type = type;
	endpoint->caps = info->caps | (info->rx_attr ? info->rx_attr->caps : 0);
	endpoint->order = info->tx_attr ? info->tx_attr->msg_order : 0;
	endpoint->message_max = type == FI_EP_DGRAM ? OFI_DATAGRAM_MAX : OFI_MESSAGE_MAX;
	endpoint->domain = domain;
	endpoint->incarnation = rdmux_engine_identity()->incarnation;
	rdmux_hash_table_init(&endpoint->destinations);
	rdmux_hash_table_init(&endpoint->transfers);
	endpoint->operation_pool.size = sizeof(struct ofi_operation);
	endpoint->short_block_pool.size = OFI_INJECT_MAX;
	endpoint->block_pool.size = OFI_COPY_MAX;
	endpoint->transfer_pool.size = sizeof(struct ofi_transfer);
	rdmux_list_init(&endpoint->peers);
	rdmux_list_init(&endpoint->sharing);
	rdmux_list_init(&endpoint->triggered);
	rdmux_list_init(&endpoint->open);
	endpoint->receiver = &endpoint->own_receiver;
	ofi_receiver_init(endpoint->receiver);

	bool receives = class == FI_CLASS_EP || class == FI_CLASS_RX_CTX;
	int err = receives ? ofi_qpc_open(&endpoint->qpc, &ofi_receive_qpc_ops, domain->number,
					  remote_rights(endpoint->caps))
			   : 0;

	if (err) {
		free(endpoint);
		return err;
	}
	init_handle(endpoint, class, info, context);
	domain->users++;
	ofi_endpoint_show(endpoint);
	*endpoint_out = endpoint;
	return 0;
}
