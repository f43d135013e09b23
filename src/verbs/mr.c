/* mr.c: registers and deregisters memory. */
#include "verbs/mr.h"

#include <stdlib.h>

#include "engine/engine.h"
#include "engine/memory/mappings.h"
#include "verbs/keys.h"
#include "verbs/pd.h"
#include "verbs/result.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define REMOTE_CHANGES (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define KNOWN_ACCESS                                                                               \
	(IBV_ACCESS_LOCAL_WRITE | REMOTE_CHANGES | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND |   \
	 IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

static int check_access(unsigned access)
{
	if (access & IBV_ACCESS_ON_DEMAND)
		return -EOPNOTSUPP;
	if (access & ~KNOWN_ACCESS)
		return rdmux_refusal(EINVAL, "ibv_reg_mr: the device has no access flag %#x",
				     access & ~KNOWN_ACCESS);
	if ((access & REMOTE_CHANGES) && !(access & IBV_ACCESS_LOCAL_WRITE))
		return rdmux_refusal(EINVAL, "ibv_reg_mr: remote write and atomic rights need "
					     "IBV_ACCESS_LOCAL_WRITE; add it to the flags");
	return 0;
}

static int check_memory(const struct rdmux_local_memory *memory)
{
	if (memory->length > UINTPTR_MAX - (uintptr_t)memory->start ||
	    memory->length > UINT64_MAX - memory->base)
		return rdmux_refusal(EINVAL,
				     "ibv_reg_mr: the %zu bytes at %p pass the end of the address "
				     "space; check the length",
				     (size_t)memory->length, memory->start);
	if (memory->length && rdmux_mappings_check(memory->start, memory->length, memory->writable))
		return rdmux_refusal(EFAULT,
				     "ibv_reg_mr: not all of the %zu bytes at %p are mapped %s; "
				     "check the address and the length",
				     (size_t)memory->length, memory->start,
				     memory->writable ? "writable" : "readable");
	return 0;
}

static void revoke_lkey(uint32_t lkey)
{
	rdmux_engine_lock();
	rdmux_lkey_revoke(lkey);
	rdmux_buffers_revoked();
	rdmux_engine_unlock();
}

static int register_memory(struct rdmux_mr *mr, const struct rdmux_local_memory *memory,
			   unsigned access)
{
	uint32_t lkey = rdmux_lkey_allocate(memory);

	if (!lkey)
		return rdmux_refusal(ENOMEM, "ibv_reg_mr: all %u MRs are in use; deregister some",
				     RDMUX_KEYS - 1);
	mr->ibv.handle = lkey >> RDMUX_KEY_INDEX_SHIFT;
	mr->ibv.lkey = lkey;
	mr->ibv.rkey = lkey | RDMUX_RKEY_BIT;
	mr->region = (struct rdmux_region){
		.domain = memory->domain,
		.rights = rdmux_rights_from_access(access),
		.key = mr->ibv.rkey,
		.base = memory->base,
		.length = memory->length,
		.start = memory->start,
	};

	int err = mr->region.rights ? rdmux_region_register(&mr->region) : 0;

	if (err)
		revoke_lkey(lkey);
	return err;
}

RDMUX_API struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					  uint64_t iova, unsigned access)
{
	const struct rdmux_local_memory memory = {
		.base = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
		.length = length,
		.start = addr,
		.domain = rdmux_pd(pd)->domain,
		.writable = access & IBV_ACCESS_LOCAL_WRITE,
	};
	int err = check_access(access);

	if (!err)
		err = rdmux_engine_start();
	if (!err)
		err = check_memory(&memory);
	if (err)
		return rdmux_as_null(err);

	struct rdmux_mr *mr = malloc(sizeof(*mr));

	if (!mr)
		return NULL;
	mr->ibv =
		(struct ibv_mr){ .context = pd->context, .pd = pd, .addr = addr, .length = length };
	err = register_memory(mr, &memory, access);
	if (err) {
		free(mr);
		return rdmux_as_null(err);
	}
	rdmux_pd(pd)->users++;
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

RDMUX_API int ibv_dereg_mr(struct ibv_mr *ibv_mr)
{
	struct rdmux_mr *mr = rdmux_mr(ibv_mr);

	/* Programs may write to the public keys, so ours come from the region. */
	uint32_t lkey = (uint32_t)mr->region.key & ~RDMUX_RKEY_BIT;

	/* The key is given out again once it is revoked, so the region must be gone by then. */
	if (mr->region.rights)
		rdmux_region_deregister(&mr->region);
	revoke_lkey(lkey);
	rdmux_pd(ibv_mr->pd)->users--;
	free(mr);
	return 0;
}
