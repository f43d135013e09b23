/* fi_getinfo, address vectors, and the ways to wait. */
#include <arpa/inet.h>
#include <poll.h>

#include "ofi/fixture.h"

static int query(uint32_t version, const char *node, const char *service, uint64_t flags,
		 struct fi_info *hints)
{
	struct fi_info *info = NULL;
	int err = fi_getinfo(version, node, service, flags, hints, &info);

	fi_freeinfo(info);
	fi_freeinfo(hints);
	return err;
}

#define ASSERT_UNMET(field, value)                                                                 \
	do {                                                                                       \
		struct fi_info *hints = hints_for(FI_EP_UNSPEC, FI_MSG);                           \
                                                                                                   \
		hints->field = (value);                                                            \
		assert_int_equal(query(API, NULL, NULL, 0, hints), -FI_ENODATA);                   \
	} while (0)

static void hints_that_we_cannot_meet_find_nothing(void **state)
{
	ASSERT_UNMET(caps, FI_MSG | FI_HMEM);
	ASSERT_UNMET(caps, FI_MSG | FI_MULTICAST);
	ASSERT_UNMET(addr_format, FI_SOCKADDR_IB);
	ASSERT_UNMET(tx_attr->inject_size, 1 << 20);
	ASSERT_UNMET(tx_attr->op_flags, FI_COMMIT_COMPLETE);
	ASSERT_UNMET(rx_attr->comp_order, FI_ORDER_STRICT);
	ASSERT_UNMET(rx_attr->iov_limit, 100);
	ASSERT_UNMET(ep_attr->max_msg_size, SIZE_MAX);
	ASSERT_UNMET(domain_attr->cq_data_size, 16);
	ASSERT_UNMET(domain_attr->name, strdup("eth0"));
	assert_int_equal(query(API, NULL, NULL, 0, hints_for(FI_EP_DGRAM, FI_RMA)), -FI_ENODATA);
	assert_int_equal(query(API, "no-number", "1", FI_NUMERICHOST, hints_for(FI_EP_RDM, 0)),
			 -FI_ENODATA);
	assert_int_equal(query(API, "192.0.2.1", "1", FI_SOURCE, hints_for(FI_EP_RDM, 0)),
			 -FI_ENODATA);
}

static void a_program_gets_only_the_primary_capabilities_it_asks_for(void **state)
{
	struct fi_info *info = info_for(hints_for(FI_EP_UNSPEC, FI_TAGGED | FI_SEND));
	size_t count = 0;

	for (const struct fi_info *each = info; each; each = each->next, count++) {
		assert_string_equal(each->fabric_attr->prov_name, "rdmux");
		assert_int_equal(each->caps & (FI_TAGGED | FI_SEND | FI_RECV | FI_MSG | FI_RMA |
					       FI_DIRECTED_RECV),
				 FI_TAGGED | FI_SEND);
		assert_int_equal(each->mode, 0);
		assert_int_equal(each->domain_attr->av_type, FI_AV_UNSPEC);
		assert_int_equal(each->domain_attr->mr_mode, 0);
	}
	assert_int_equal(count, 3);
	fi_freeinfo(info);
}

static void the_habits_of_old_programs_work(void **state)
{
	struct fi_info *info, *hints = hints_for(FI_EP_RDM, FI_MSG | FI_RMA);
	struct side side;
	size_t length = 0;

	OK(fi_getinfo(FI_VERSION(1, 0), "127.0.0.1", "4711", FI_SOURCE, hints, &info));
	fi_freeinfo(hints);
	assert_int_equal(info->domain_attr->mr_mode, FI_MR_SCALABLE);
	side_prepare(&side, info);
	OK(fi_endpoint(side.domain, info, &side.ep, NULL));
	assert_int_equal(fi_getname(&side.ep->fid, NULL, &length), -FI_ETOOSMALL);
	assert_int_equal(length, sizeof(struct sockaddr_in));
	assert_int_equal(ntohs(name_of(&side.ep->fid).sin_port), 4711);
	assert_int_equal(side.ep->ops->rx_size_left(side.ep), -FI_EOPBADSTATE);
	assert_int_equal(fi_enable(side.ep), -FI_ENOAV);
	OK(fi_ep_bind(side.ep, &side.av->fid, FI_RECV));
	OK(fi_enable(side.ep));
	assert_true(side.ep->ops->rx_size_left(side.ep) > 0);
	assert_int_equal(fi_endpoint(side.domain, info, &(struct fid_ep *){ NULL }, NULL),
			 -FI_EADDRINUSE);
	side_close(&side);
}

static void assert_name(struct fid_av *av, fi_addr_t address, const char *expected)
{
	struct sockaddr_in name;
	char text[64];

	OK(fi_av_lookup(av, address, &name, &(size_t){ sizeof(name) }));
	assert_string_equal(fi_av_straddr(av, &name, text, &(size_t){ sizeof(text) }), expected);
}

static void a_table_gives_out_the_lowest_free_index(void **state)
{
	struct side *side = &((struct pair *)*state)->a;
	struct sockaddr_in names[2] = { [1] = name_of(&side->ep->fid) };
	fi_addr_t addresses[4];
	int errors[2];

	assert_int_equal(fi_av_insertsym(side->av, "127.0.0.255", 2, "70", 2, addresses, 0, NULL),
			 4);
	assert_int_equal(addresses[3], 4);
	assert_name(side->av, 4, "fi_sockaddr_in://127.0.1.0:71");
	OK(fi_av_remove(side->av, &addresses[1], 1, 0));
	assert_int_equal(fi_av_remove(side->av, &addresses[1], 1, 0), -FI_EINVAL);
	assert_int_equal(fi_av_insert(side->av, names, 2, addresses, FI_SYNC_ERR, errors), 1);
	assert_true(errors[0] && !errors[1]);
	assert_int_equal(addresses[0], FI_ADDR_NOTAVAIL);
	assert_int_equal(addresses[1], 2);
	assert_int_equal(insert(side, names[1]), 5);
}

static void a_named_vector_lasts_as_long_as_anyone_has_it(void **state)
{
	struct pair *pair = *state;
	struct fi_av_attr writing = { .name = "ours" },
			  reading = { .name = "ours", .flags = FI_READ };
	struct fid_av *first, *second, *third;

	assert_int_equal(fi_av_open(pair->b.domain, &reading, &second, NULL), -FI_ENOENT);
	OK(fi_av_open(pair->a.domain, &writing, &first, NULL));
	OK(fi_av_open(pair->b.domain, &reading, &second, NULL));
	assert_int_equal(fi_av_insertsvc(first, "127.0.0.1", "9", NULL, 0, NULL), 1);
	assert_int_equal(fi_av_insertsvc(second, "127.0.0.1", "9", NULL, 0, NULL), -FI_EACCES);
	OK(fi_close(&first->fid));
	OK(fi_av_open(pair->a.domain, &reading, &third, NULL));
	assert_name(third, *(const fi_addr_t *)reading.map_addr, "fi_sockaddr_in://127.0.0.1:9");
	OK(fi_close(&second->fid));
	OK(fi_close(&third->fid));
	assert_int_equal(fi_av_open(pair->b.domain, &reading, &second, NULL), -FI_ENOENT);
}

static void a_descriptor_wakes_a_program_that_makes_no_progress(void **state)
{
	struct pair *pair = *state;
	struct fid *cq = &pair->b.rx->fid;
	struct pollfd wait = { .events = POLLIN };

	OK(fi_control(cq, FI_GETWAIT, &wait.fd));
	for (int round = 0; round < 20; round++) {
		OK(fi_recv(pair->b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_trywait(pair->b.fabric, &cq, 1));
		assert_int_equal(poll(&wait, 1, 0), 0);
		OK(fi_inject(pair->a.ep, NULL, 0, pair->a.peer));
		assert_int_equal(poll(&wait, 1, PATIENCE_MS), 1);
		assert_int_equal(fi_trywait(pair->b.fabric, &cq, 1), -FI_EAGAIN);
		completion(pair->b.rx);
	}
}

static void blocking_calls_end_on_a_signal_or_a_timeout(void **state)
{
	struct side *side = &((struct pair *)*state)->a;
	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cq_sread(side->rx, &entry, 1, NULL, 1), -FI_EAGAIN);
	OK(fi_cq_signal(side->rx));
	assert_int_equal(fi_cq_sread(side->rx, &entry, 1, NULL, -1), -FI_EAGAIN);
}

static void sets_tell_of_their_members(void **state)
{
	struct side *side = &((struct pair *)*state)->a;
	struct fid_wait *waits;
	struct fid_poll *polls;
	struct fid_cntr *counter;
	void *contexts[2];

	OK(fi_wait_open(side->fabric, &(struct fi_wait_attr){ .wait_obj = FI_WAIT_UNSPEC },
			&waits));
	OK(fi_cntr_open(side->domain,
			&(struct fi_cntr_attr){ .wait_obj = FI_WAIT_SET, .wait_set = waits },
			&counter, &counter));
	OK(fi_poll_open(side->domain, &(struct fi_poll_attr){ 0 }, &polls));
	OK(fi_poll_add(polls, &counter->fid, 0));
	OK(fi_poll_add(polls, &side->rx->fid, 0));
	assert_int_equal(fi_wait(waits, 1), -FI_ETIMEDOUT);
	assert_int_equal(fi_cntr_wait(counter, 1, 1), -FI_ETIMEDOUT);
	assert_int_equal(fi_poll(polls, contexts, 2), 0);
	OK(fi_cntr_add(counter, 1));
	OK(fi_wait(waits, -1));
	OK(fi_cntr_adderr(counter, 1));
	assert_int_equal(fi_poll(polls, contexts, 2), 1);
	assert_ptr_equal(contexts[0], &counter);
	assert_int_equal(fi_close(&counter->fid), -FI_EBUSY);
	OK(fi_close(&polls->fid));
	assert_int_equal(fi_close(&waits->fid), -FI_EBUSY);
	OK(fi_close(&counter->fid));
	OK(fi_close(&waits->fid));
}

static void an_alias_has_its_own_flags_under_selective_completion(void **state)
{
	struct pair *pair = *state;
	struct side *a = &pair->a;
	struct fid_ep *quiet, *loud = NULL;

	OK(fi_endpoint(a->domain, a->info, &quiet, NULL));
	OK(fi_ep_bind(quiet, &a->av->fid, 0));
	OK(fi_ep_bind(quiet, &a->tx->fid, FI_TRANSMIT | FI_SELECTIVE_COMPLETION));
	OK(fi_enable(quiet));
	OK(fi_ep_alias(quiet, &loud, FI_TRANSMIT | FI_COMPLETION));
	OK(fi_send(quiet, NULL, 0, NULL, a->peer, quiet));
	OK(fi_send(loud, NULL, 0, NULL, a->peer, loud));
	assert_ptr_equal(completion(a->tx).op_context, loud);
	assert_int_equal(fi_close(&quiet->fid), -FI_EBUSY);
	OK(fi_close(&loud->fid));
	OK(fi_close(&quiet->fid));
	assert_empty(a->tx);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hints_that_we_cannot_meet_find_nothing),
		cmocka_unit_test(a_program_gets_only_the_primary_capabilities_it_asks_for),
		cmocka_unit_test(the_habits_of_old_programs_work),
		PAIR_TEST(a_table_gives_out_the_lowest_free_index),
		PAIR_TEST(a_named_vector_lasts_as_long_as_anyone_has_it),
		PAIR_TEST(a_descriptor_wakes_a_program_that_makes_no_progress),
		PAIR_TEST(blocking_calls_end_on_a_signal_or_a_timeout),
		PAIR_TEST(sets_tell_of_their_members),
		PAIR_TEST(an_alias_has_its_own_flags_under_selective_completion),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
