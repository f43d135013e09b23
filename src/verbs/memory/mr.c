/* mr.c: registers, re-registers and deregisters memory. */
#include "verbs/memory/mr.h"

#include <stdlib.h>

#include "debug/check/objects.h"
#include "debug/check/registration.h"
#include "debug/fault/fault.h"
#include "init/start.h"
#include "mem/mappings.h"
#include "runtime/engine.h"
#include "verbs/base/pd.h"
#include "verbs/base/result.h"
#include "verbs/memory/keys.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define KNOWN_ACCESS                                                                               \
	(IBV_ACCESS_LOCAL_WRITE | RDMUX_REMOTE_CHANGES | IBV_ACCESS_REMOTE_READ |                  \
	 IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |  \
	 IBV_ACCESS_OPTIONAL_RANGE)

/* What a program asks for. */
struct terms {
	const char *call;
	struct ibv_pd *pd;
	uint8_t *start;
	size_t length;
	uint64_t iova;
	unsigned access;
};

static int check_access(const struct terms *terms)
{
	if (terms->access & ~KNOWN_ACCESS)
		return rdmux_refusal(EINVAL, "%s: the device has no access flag %#x", terms->call,
				     terms->access & ~KNOWN_ACCESS);
	if ((terms->access & RDMUX_REMOTE_CHANGES) && !(terms->access & IBV_ACCESS_LOCAL_WRITE))
		return rdmux_refusal(EINVAL,
				     "%s: remote write and atomic rights need "
				     "IBV_ACCESS_LOCAL_WRITE; add it to the flags",
				     terms->call);
	return 0;
}

static uint64_t base_of(const struct terms *terms)
{
	return terms->access & IBV_ACCESS_ZERO_BASED ? 0 : terms->iova;
}

static int check_memory(const struct terms *terms)
{
	bool writable = terms->access & IBV_ACCESS_LOCAL_WRITE;

	if (terms->length > UINTPTR_MAX - (uintptr_t)terms->start ||
	    terms->length > UINT64_MAX - base_of(terms))
		return rdmux_refusal(EINVAL,
				     "%s: the %zu bytes at %p pass the end of the address space; "
				     "check the length",
				     terms->call, terms->length, terms->start);
	if (!(terms->access & IBV_ACCESS_ON_DEMAND) &&
	    rdmux_mappings_check(terms->start, terms->length, writable))
		return rdmux_refusal(EFAULT,
				     "%s: not all of the %zu bytes at %p are mapped %s; check the "
				     "address and the length",
				     terms->call, terms->length, terms->start,
				     writable ? "writable" : "readable");
	return 0;
}

static int check_terms(const struct terms *terms)
{
	int err = check_access(terms);

	if (!err)
		err = rdmux_engine_start();
	if (!err)
		err = check_memory(terms);
	return err ? err : rdmux_fault_registration(RDMUX_FRONT_END_VERBS, terms->call);
}

static struct rdmux_local_memory local_memory(struct rdmux_mr *mr, const struct terms *terms)
{
	return (struct rdmux_local_memory){
		.base = base_of(terms),
		.length = terms->length,
		.start = (uintptr_t)terms->start,
		.domain = rdmux_pd(terms->pd)->domain,
		.writable = terms->access & IBV_ACCESS_LOCAL_WRITE,
		.on_demand = terms->access & IBV_ACCESS_ON_DEMAND,
		.mr = mr,
	};
}

static void grant(struct rdmux_mr *mr, const struct terms *terms, uint32_t lkey)
{
	mr->ibv = (struct ibv_mr){
		.context = terms->pd->context,
		.pd = terms->pd,
		.addr = terms->start,
		.length = terms->length,
		.handle = lkey >> RDMUX_KEY_INDEX_SHIFT,
		.lkey = lkey,
		.rkey = lkey | RDMUX_RKEY_BIT,
	};
	mr->access = terms->access;
	mr->region = (struct rdmux_region){
		.domain = rdmux_pd(terms->pd)->domain,
		.rights = rdmux_rights_from_access(terms->access),
		.key = mr->ibv.rkey,
		.base = base_of(terms),
		.length = terms->length,
		.start = terms->start,
		.sparse = terms->access & IBV_ACCESS_ON_DEMAND,
	};
	rdmux_registration_open(&mr->region, terms->call);
	/* It fails only for a key that is taken, and this one is ours. */
	if (mr->region.rights)
		rdmux_region_register(&mr->region);
	if (terms->access & IBV_ACCESS_MW_BIND) {
		rdmux_engine_lock();
		mr->bindable = true;
		rdmux_engine_unlock();
	}
	rdmux_pd(terms->pd)->users++;
}

uint32_t rdmux_mr_lkey(const struct rdmux_mr *mr)
{
	return (uint32_t)mr->region.key & ~RDMUX_RKEY_BIT;
}

static int forbid_windows(struct rdmux_mr *mr, const char *call)
{
	rdmux_engine_lock();
	unsigned windows = mr->windows;

	mr->bindable = windows;
	rdmux_engine_unlock();
	if (windows)
		return rdmux_refusal(EBUSY,
				     "%s: windows (%u) are still bound to the MR; invalidate or "
				     "deallocate them first",
				     call, windows);
	return 0;
}

static int withdraw(struct rdmux_mr *mr, const char *call)
{
	int err = mr->access & IBV_ACCESS_MW_BIND ? forbid_windows(mr, call) : 0;

	if (err)
		return err;
	if (mr->region.rights)
		rdmux_region_deregister(&mr->region);
	rdmux_registration_close(&mr->region);
	rdmux_pd(mr->ibv.pd)->users--;
	return 0;
}

RDMUX_API struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					  uint64_t iova, unsigned access)
{
	const struct terms terms = { "ibv_reg_mr", pd, addr, length, iova, access };
	int err = check_terms(&terms);

	if (err)
		return rdmux_as_null(err);

	struct rdmux_mr *mr = calloc(1, sizeof(*mr));

	if (!mr)
		return NULL;

	const struct rdmux_local_memory memory = local_memory(mr, &terms);
	uint32_t lkey;

	err = rdmux_lkey_allocate(&memory, terms.call, &lkey);
	if (err) {
		free(mr);
		return rdmux_as_null(err);
	}
	grant(mr, &terms, lkey);
	rdmux_object_made(&mr->ibv, "an MR", terms.call);
	return &mr->ibv;
}

RDMUX_API struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length,
					 uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

RDMUX_API struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

static int check_change(const struct rdmux_mr *mr, int flags, const struct terms *terms)
{
	if (mr->memory_users)
		return rdmux_refusal(
			EOPNOTSUPP,
			"ibv_rereg_mr: an MR on device memory cannot be changed; register it anew");
	if (!flags || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
		return rdmux_refusal(EINVAL,
				     "ibv_rereg_mr: flags is %#x, but must be one or more of "
				     "IBV_REREG_MR_CHANGE_*",
				     flags);
	if (!terms->pd)
		return rdmux_refusal(EINVAL, "ibv_rereg_mr: the new PD is NULL");
	return check_terms(terms);
}

/* The keys stay the same. Whatever fails, fails before the old registration is touched. */
static int reregister(struct rdmux_mr *mr, int flags, const struct terms *terms)
{
	int err = check_change(mr, flags, terms);

	if (!err)
		err = withdraw(mr, terms->call);
	if (err)
		return err;

	const struct rdmux_local_memory memory = local_memory(mr, terms);

	rdmux_engine_lock();
	rdmux_key_entry(rdmux_mr_lkey(mr))->memory = memory;
	rdmux_buffers_revoked();
	rdmux_engine_unlock();
	grant(mr, terms, rdmux_mr_lkey(mr));
	return 0;
}

RDMUX_API int ibv_rereg_mr(struct ibv_mr *ibv_mr, int flags, struct ibv_pd *pd, void *addr,
			   size_t length, int access)
{
	struct rdmux_mr *mr = rdmux_mr(ibv_mr);
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	const struct terms terms = {
		.call = "ibv_rereg_mr",
		.pd = flags & IBV_REREG_MR_CHANGE_PD ? pd : ibv_mr->pd,
		.start = moves ? addr : mr->region.start,
		.length = moves ? length : mr->region.length,
		.iova = moves ? (uintptr_t)addr : mr->region.base,
		.access = flags & IBV_REREG_MR_CHANGE_ACCESS ? (unsigned)access : mr->access,
	};

	return rdmux_as_errno(reregister(mr, flags, &terms)) ? IBV_REREG_MR_ERR_INPUT : 0;
}

RDMUX_API int ibv_dereg_mr(struct ibv_mr *ibv_mr)
{
	struct rdmux_mr *mr = rdmux_mr(ibv_mr);
	int err = withdraw(mr, "ibv_dereg_mr");

	if (err)
		return rdmux_as_errno(err);
	/* The key is given out again once it is revoked, so the region had to go first. */
	rdmux_engine_lock();
	rdmux_lkey_revoke(rdmux_mr_lkey(mr));
	rdmux_buffers_revoked();
	rdmux_engine_unlock();
	if (mr->memory_users)
		--*mr->memory_users;
	rdmux_object_gone(ibv_mr);
	free(mr);
	return 0;
}
