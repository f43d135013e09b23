#include "debug/check/terms.h"

#include "core/link.h"

/* The first two are the requester's. Zero is unknown, or beside the point. */
static void compare(uint8_t mtu_shift, uint8_t read_depth, const struct rdmux_qpc *qpc,
		    const struct rdmux_call *call)
{
	if (mtu_shift && qpc->mtu_shift && mtu_shift != qpc->mtu_shift)
		rdmux_check_report(
			call, NULL,
			"the ends of a connection disagree: path_mtu is %lu at the "
			"requester and %lu at the responder, so a message longer than the "
			"smaller MTU fails; give both ends the same",
			1ul << mtu_shift, 1ul << qpc->mtu_shift);
	if (read_depth > qpc->read_depth)
		rdmux_check_report(
			call, NULL,
			"the ends of a connection disagree on read depth: the requester's "
			"max_rd_atomic is %u and the responder's max_dest_rd_atomic %u, so "
			"reads and atomics fail when enough are in flight; keep the first "
			"within the second",
			read_depth, qpc->read_depth);
}

void rdmux_terms_check_peer(const struct rdmux_channel *channel, bool fetches,
			    const struct rdmux_call *call)
{
	const struct rdmux_table *table = channel->link ? channel->link->direct.peer.table : NULL;
	struct rdmux_qpc qpc;

	if (!table)
		return;

	const struct rdmux_qpc_record *record = &table->qpcs[channel->endpoint % RDMUX_ENDPOINTS];

	if (rdmux_record_read(&record->version, record->words, RDMUX_COUNT(record->words),
			      (uint8_t *)&qpc) &&
	    qpc.state == RDMUX_QPC_OPEN && qpc.service == channel->service)
		compare(channel->mtu_shift, fetches ? channel->read_depth : 0, &qpc, call);
}

static bool declares_depth(uint8_t service, uint8_t operation)
{
	return service == RDMUX_SERVICE_RC &&
	       (operation == RDMUX_READ || operation == RDMUX_ATOMIC);
}

void rdmux_terms_declare(const struct rdmux_channel *channel, struct rdmux_request *request)
{
	if (declares_depth(channel->service, request->operation))
		request->data = channel->read_depth;
}

void rdmux_terms_check_packet(const struct rdmux_responder *responder,
			      const struct rdmux_intake *in)
{
	bool declared = declares_depth(responder->service, in->packet.type);

	compare(responder->mtu_shift, declared ? (uint8_t)in->packet.data : 0, &in->endpoint->qpc,
		NULL);
}
