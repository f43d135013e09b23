#include <err.h>
#include <netinet/in.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include "stress/journey.h"

#define KEY 7

struct objects {
	const struct journey *journey;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_mr *mr;
	struct fid_ep *eps[2];
	fi_addr_t second;
};

static struct fi_info *info;

static bool make_endpoint(struct objects *o, struct fid_ep **ep)
{
	return !fi_endpoint(o->domain, info, ep, NULL) && !fi_ep_bind(*ep, &o->av->fid, 0) &&
	       !fi_ep_bind(*ep, &o->cq->fid, FI_TRANSMIT | FI_RECV) && !fi_enable(*ep);
}

void journey_start_libfabric(void)
{
	const struct fi_info hints = {
		.caps = FI_MSG | FI_RMA,
		.tx_attr = &(struct fi_tx_attr){ .op_flags = FI_DELIVERY_COMPLETE },
		.ep_attr = &(struct fi_ep_attr){ .type = FI_EP_RDM },
		.fabric_attr = &(struct fi_fabric_attr){ .prov_name = "rdmux" },
	};

	if (!info && fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, &hints, &info))
		errx(1, "libfabric does not find the provider");
}

static bool make(struct objects *o)
{
	struct sockaddr_in name;
	size_t length = sizeof(name);

	journey_start_libfabric();
	return !fi_fabric(info->fabric_attr, &o->fabric, NULL) &&
	       !fi_domain(o->fabric, info, &o->domain, NULL) &&
	       !fi_av_open(o->domain, &(struct fi_av_attr){ 0 }, &o->av, NULL) &&
	       !fi_cq_open(o->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &o->cq,
			   NULL) &&
	       !fi_mr_reg(o->domain, o->journey->memory, JOURNEY_BYTES,
			  FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &o->mr, NULL) &&
	       make_endpoint(o, &o->eps[0]) && make_endpoint(o, &o->eps[1]) &&
	       !fi_getname(&o->eps[1]->fid, &name, &length) &&
	       fi_av_insert(o->av, &name, 1, &o->second, 0, NULL) == 1;
}

static bool succeeds(const struct objects *o)
{
	struct fi_cq_tagged_entry entry;
	ssize_t result;

	while ((result = fi_cq_read(o->cq, &entry, 1)) == -FI_EAGAIN)
		journey_wait(o->journey);
	return result == 1;
}

/* The receive comes second, so that the message may be unexpected. */
static bool exchange(const struct objects *o, size_t length)
{
	const struct journey *journey = o->journey;

	return !fi_send(o->eps[0], journey->memory, length, NULL, o->second, NULL) &&
	       !fi_recv(o->eps[1], journey_part(journey, SENT), length, NULL, FI_ADDR_UNSPEC,
			NULL) &&
	       succeeds(o) && succeeds(o) &&
	       !fi_write(o->eps[0], journey->memory, length, NULL, o->second,
			 WRITTEN * JOURNEY_LONG, KEY, NULL) &&
	       succeeds(o) &&
	       !fi_read(o->eps[0], journey_part(journey, READ_BACK), length, NULL, o->second, 0,
			KEY, NULL) &&
	       succeeds(o) && journey_check(journey, length);
}

#define CLOSE(object) ((object) && fi_close(&(object)->fid))

bool journey_through_libfabric(const struct journey *journey)
{
	struct objects o = { .journey = journey };
	bool arrived = make(&o) && exchange(&o, JOURNEY_SHORT) && exchange(&o, JOURNEY_LONG);

	if (CLOSE(o.eps[1]) || CLOSE(o.eps[0]) || CLOSE(o.mr) || CLOSE(o.cq) || CLOSE(o.av) ||
	    CLOSE(o.domain) || CLOSE(o.fabric))
		errx(1, "an object cannot be closed");
	return arrived;
}
