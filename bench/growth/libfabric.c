/* libfabric.c: cancelling receives, newest first. */
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>

#include "growth/growth.h"
#include "require.h"
#include "util/clock.h"

static struct fid_ep *open_endpoint(struct fid_cq **cq)
{
	const struct fi_info hints = {
		.caps = FI_TAGGED,
		.ep_attr = &(struct fi_ep_attr){ .type = FI_EP_RDM },
		.fabric_attr = &(struct fi_fabric_attr){ .prov_name = "rdmux" },
	};
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_ep *ep;

	REQUIRE(!fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, &hints, &info));
	REQUIRE(!fi_fabric(info->fabric_attr, &fabric, NULL));
	REQUIRE(!fi_domain(fabric, info, &domain, NULL));
	REQUIRE(!fi_av_open(domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	REQUIRE(!fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, cq, NULL));
	REQUIRE(!fi_endpoint(domain, info, &ep, NULL) && !fi_ep_bind(ep, &av->fid, 0));
	REQUIRE(!fi_ep_bind(ep, &(*cq)->fid, FI_TRANSMIT | FI_RECV) && !fi_enable(ep));
	return ep;
}

double growth_cancel(struct bare_job job)
{
	struct fid_cq *cq;
	struct fid_ep *ep = open_endpoint(&cq);
	uint8_t *buffers = malloc(job.count * job.size);

	REQUIRE(buffers);
	for (uint64_t i = 0; i < job.count; i++)
		REQUIRE(!fi_trecv(ep, buffers + i * job.size, job.size, NULL, FI_ADDR_UNSPEC, i, 0,
				  buffers + i * job.size));

	uint64_t start = rdmux_now();

	for (uint64_t i = job.count; i-- > 0;) {
		REQUIRE(!fi_cancel(&ep->fid, buffers + i * job.size));
		REQUIRE(fi_cq_readerr(cq, &(struct fi_cq_err_entry){ 0 }, 0) == 1);
	}

	double seconds = bare_seconds_since(start);

	free(buffers);
	return seconds / (double)job.count;
}
