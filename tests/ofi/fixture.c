#include "ofi/fixture.h"

#define FLUSH_TAG UINT64_C(0xf1f1f1f1f1f1f1f1)

struct fi_info *hints_for(enum fi_ep_type type, uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	assert_non_null(hints);
	hints->caps = caps;
	hints->ep_attr->type = type;
	hints->fabric_attr->prov_name = strdup("rdmux");
	return hints;
}

struct fi_info *info_for(struct fi_info *hints)
{
	struct fi_info *info;

	OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
	assert_string_equal(info->fabric_attr->prov_name, "rdmux");
	fi_freeinfo(hints);
	return info;
}

void side_prepare(struct side *side, struct fi_info *info)
{
	struct fi_cq_attr cq = { .size = 4, .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };

	*side = (struct side){ .info = info };
	OK(fi_fabric(info->fabric_attr, &side->fabric, NULL));
	OK(fi_domain(side->fabric, info, &side->domain, NULL));
	OK(fi_eq_open(side->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD }, &side->eq,
		      NULL));
	OK(fi_av_open(side->domain, &(struct fi_av_attr){ .rx_ctx_bits = 2 }, &side->av, NULL));
	OK(fi_cq_open(side->domain, &cq, &side->tx, &side->tx));
	OK(fi_cq_open(side->domain, &cq, &side->rx, &side->rx));
}

void side_add_endpoint(struct side *side, struct fi_info *info)
{
	OK(fi_endpoint(side->domain, info, &side->ep, NULL));
	OK(fi_ep_bind(side->ep, info->ep_attr->type == FI_EP_MSG ? &side->eq->fid : &side->av->fid,
		      0));
	OK(fi_ep_bind(side->ep, &side->tx->fid, FI_TRANSMIT));
	OK(fi_ep_bind(side->ep, &side->rx->fid, FI_RECV));
}

void side_open(struct side *side, enum fi_ep_type type, uint64_t caps)
{
	side_prepare(side, info_for(hints_for(type, caps)));
	side_add_endpoint(side, side->info);
	OK(fi_enable(side->ep));
}

void side_close(struct side *side)
{
	if (side->ep)
		OK(fi_close(&side->ep->fid));
	OK(fi_close(&side->tx->fid));
	OK(fi_close(&side->rx->fid));
	OK(fi_close(&side->av->fid));
	OK(fi_close(&side->domain->fid));
	OK(fi_close(&side->eq->fid));
	OK(fi_close(&side->fabric->fid));
	fi_freeinfo(side->info);
}

struct sockaddr_in name_of(struct fid *fid)
{
	struct sockaddr_in name;
	size_t length = sizeof(name);

	OK(fi_getname(fid, &name, &length));
	assert_int_equal(length, sizeof(name));
	return name;
}

fi_addr_t insert(struct side *side, struct sockaddr_in name)
{
	fi_addr_t address;

	assert_int_equal(fi_av_insert(side->av, &name, 1, &address, 0, NULL), 1);
	return address;
}

void introduce(struct pair *pair)
{
	pair->a.peer = insert(&pair->a, name_of(&pair->b.ep->fid));
	pair->b.peer = insert(&pair->b, name_of(&pair->a.ep->fid));
}

int pair_open(void **state)
{
	static struct pair pair;

	side_open(&pair.a, FI_EP_RDM, 0);
	side_open(&pair.b, FI_EP_RDM, 0);
	introduce(&pair);
	*state = &pair;
	return 0;
}

int pair_close(void **state)
{
	struct pair *pair = *state;

	side_close(&pair->a);
	side_close(&pair->b);
	return 0;
}

struct fi_cq_tagged_entry completion(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS), 1);
	return entry;
}

struct fi_cq_err_entry failure(struct fid_cq *cq, int error)
{
	struct fi_cq_tagged_entry unexpected;
	struct fi_cq_err_entry entry = { 0 };

	assert_int_equal(fi_cq_sread(cq, &unexpected, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
	assert_int_equal(fi_cq_readerr(cq, &entry, 0), 1);
	assert_int_equal(entry.err, error);
	return entry;
}

void assert_empty(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
}

void flush(struct side *from, struct side *to)
{
	OK(fi_trecv(to->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, FLUSH_TAG, 0, NULL));
	POST(fi_tinject(from->ep, NULL, 0, from->peer, FLUSH_TAG));
	assert_int_equal(completion(to->rx).tag, FLUSH_TAG);
}

uint8_t *pattern(size_t length, unsigned seed)
{
	uint8_t *bytes = malloc(length + 1);

	assert_non_null(bytes);
	for (size_t i = 0; i < length; i++)
		bytes[i] = (uint8_t)(((i + seed) * 2654435761u) >> 13);
	return bytes;
}
