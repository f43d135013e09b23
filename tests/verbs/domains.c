/* domains.c: parent and thread domains. */
#include <errno.h>
#include <stdlib.h>

#include "verbs/fixture/fixture.h"

struct allocator {
	unsigned taken, returned;
	enum {
		ALLOCATES,
		DECLINES,
		FAILS
	} mood;
};

static void *take(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t type)
{
	struct allocator *allocator = context;

	if (allocator->mood != ALLOCATES)
		return allocator->mood == DECLINES ? IBV_ALLOCATOR_USE_DEFAULT : NULL;
	allocator->taken++;
	return aligned_alloc(alignment, size);
}

static void give_back(struct ibv_pd *pd, void *context, void *memory, uint64_t type)
{
	((struct allocator *)context)->returned++;
	free(memory);
}

static int free_pd(void *pd)
{
	return ibv_dealloc_pd(pd);
}

static struct ibv_pd *parent_domain(struct allocator *allocator)
{
	struct ibv_parent_domain_init_attr attr = {
		.pd = node_here()->pd,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			     IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = take,
		.free = give_back,
		.pd_context = allocator,
	};

	return keep(ibv_alloc_parent_domain(node_here()->context, &attr), free_pd);
}

static void queues_live_in_the_allocators_memory_and_use_the_wrapped_pds_keys(void **state)
{
	struct allocator allocator = { .mood = *state ? DECLINES : ALLOCATES };
	struct pair pair = { .b = qp_new(node_peer(), IBV_QPT_RC) };
	struct ibv_qp_init_attr_ex init = qp_defaults(IBV_QPT_RC);

	init.pd = parent_domain(&allocator);

	struct ibv_cq_init_attr_ex cq_attr = { .cqe = QP_DEPTH,
					       .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
					       .parent_domain = init.pd };

	init.send_cq = cq_keep(ibv_cq_ex_to_cq(ibv_create_cq_ex(node_here()->context, &cq_attr)));
	pair.a = qp_create(node_here(), init);
	qp_connect(&pair.a, &pair.b);
	expect_working(&pair.a, &pair.b);
	expect_working(&pair.b, &pair.a);
	assert_int_equal(allocator.taken, *state ? 0 : 3);
	qp_destroy(&pair.a);
	assert_int_equal(ibv_dealloc_pd(init.pd), EBUSY);
	node_release(node_here(), init.send_cq);
	assert_int_equal(allocator.returned, allocator.taken);
}

static void an_allocator_that_fails_fails_the_call(void **state)
{
	struct allocator allocator = { .mood = FAILS };

	assert_null(ibv_create_srq(parent_domain(&allocator),
				   &(struct ibv_srq_init_attr){ .attr.max_wr = 1 }));
	assert_int_equal(errno, ENOMEM);
}

static void a_parent_domain_needs_a_pd_and_holds_it_and_its_thread_domain(void **state)
{
	struct ibv_context *context = node_here()->context;
	struct ibv_parent_domain_init_attr attr = {
		.td = ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 })
	};

	assert_non_null(attr.td);
	assert_null(ibv_alloc_parent_domain(context, &attr));
	assert_int_equal(errno, EINVAL);
	attr.pd = pd_new(node_here());

	struct ibv_pd *parent = keep(ibv_alloc_parent_domain(context, &attr), free_pd);

	assert_int_equal(ibv_dealloc_pd(attr.pd), EBUSY);
	assert_int_equal(ibv_dealloc_td(attr.td), EBUSY);
	node_release(node_here(), parent);
	assert_int_equal(ibv_dealloc_td(attr.td), 0);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(queues_live_in_the_allocators_memory_and_use_the_wrapped_pds_keys),
		TEST_WITH(queues_live_in_the_allocators_memory_and_use_the_wrapped_pds_keys,
			  "unless it declines", "yes"),
		TEST(an_allocator_that_fails_fails_the_call),
		TEST(a_parent_domain_needs_a_pd_and_holds_it_and_its_thread_domain),
	};

	return run_tests_apart(tests, argv);
}
