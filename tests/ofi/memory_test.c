/* Reads, writes and atomics, and the counters and triggers that follow them. */
#include <complex.h>
#include <rdma/fi_trigger.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ofi/fixture.h"

#define KEY UINT64_C(0xfedcba9876543210)
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct fid_mr *expose(struct side *side, void *start, size_t length, uint64_t access)
{
	struct fid_mr *mr;

	OK(fi_mr_reg(side->domain, start, length, access, 0, KEY, 0, &mr, NULL));
	return mr;
}

static struct fid_cntr *open_counter(struct side *side)
{
	struct fid_cntr *counter;

	OK(fi_cntr_open(side->domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC },
			&counter, NULL));
	return counter;
}

static void a_read_sees_the_writes_before_it(void **state)
{
	enum {
		SIZE = 200003
	};
	struct pair *pair = *state;
	uint8_t *target = calloc(1, SIZE + 1), *source = pattern(SIZE, 1), *back = malloc(SIZE);
	struct fid_mr *mr = expose(&pair->b, target, SIZE + 1, REMOTE);

	for (size_t size = 3; size <= SIZE; size = size * 9 + 2) {
		OK(fi_write(pair->a.ep, source + size % 7, size, NULL, pair->a.peer, 1, KEY, NULL));
		OK(fi_read(pair->a.ep, back, size, NULL, pair->a.peer, 1, KEY, NULL));
		assert_int_equal(completion(pair->a.tx).flags, FI_RMA | FI_WRITE);
		assert_int_equal(completion(pair->a.tx).flags, FI_RMA | FI_READ);
		OK(memcmp(back, source + size % 7, size));
	}
	assert_int_equal(target[0], 0);
	OK(fi_close(&mr->fid));
	free(target);
	free(source);
	free(back);
}

static void a_write_with_data_needs_no_receive(void **state)
{
	struct pair *pair = *state;
	char target[8] = "";
	struct fid_mr *mr = expose(&pair->b, target, sizeof(target), FI_REMOTE_WRITE);

	OK(fi_inject_writedata(pair->a.ep, "data", 5, 42, pair->a.peer, 0, KEY));

	struct fi_cq_tagged_entry entry = completion(pair->b.rx);

	assert_int_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	assert_int_equal(entry.data, 42);
	assert_string_equal(target, "data");
	OK(fi_close(&mr->fid));
}

static void assert_denied(struct side *side, const char *cause)
{
	struct fi_cq_err_entry entry = failure(side->tx, FI_EACCES);

	assert_non_null(
		strstr(fi_cq_strerror(side->tx, entry.prov_errno, entry.err_data, NULL, 0), cause));
}

static void a_denied_access_says_why_and_spoils_no_other(void **state)
{
	struct pair *pair = *state;
	struct side *a = &pair->a;
	char target[8] = "intact", got[8];
	struct fid_mr *second, *mr = expose(&pair->b, target, sizeof(target), FI_REMOTE_READ);

	assert_int_equal(fi_mr_reg(pair->b.domain, got, 1, REMOTE, 0, KEY, 0, &second, NULL),
			 -FI_ENOKEY);
	OK(fi_write(a->ep, "x", 1, NULL, a->peer, 0, KEY, NULL));
	OK(fi_read(a->ep, got, 1, NULL, a->peer, 0, 0x77, NULL));
	OK(fi_read(a->ep, got, 8, NULL, a->peer, 1, KEY, NULL));
	OK(fi_read(a->ep, got, 8, NULL, a->peer, 0, KEY, NULL));
	assert_denied(a, "write");
	assert_denied(a, "0x77");
	assert_denied(a, "the end");
	completion(a->tx);
	assert_string_equal(got, "intact");
	OK(fi_close(&mr->fid));
}

static void a_region_may_be_the_whole_address_space(void **state)
{
	struct pair *pair = *state;
	struct fid_mr *mr = expose(&pair->b, NULL, UINTPTR_MAX, REMOTE);
	char target = 0;

	OK(fi_write(pair->a.ep, "x", 1, NULL, pair->a.peer, 4096, KEY, NULL));
	failure(pair->a.tx, FI_EACCES);
	OK(fi_write(pair->a.ep, "x", 1, NULL, pair->a.peer, (uintptr_t)&target, KEY, NULL));
	completion(pair->a.tx);
	assert_int_equal(target, 'x');
	OK(fi_close(&mr->fid));
}

static void pages_without_the_right_fail_the_request_and_not_their_owner(void **state)
{
	struct pair *pair = *state;
	struct side *a = &pair->a;
	size_t page = (size_t)getpagesize();
	char got, *pages = mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	OK(mprotect(pages + page, page, PROT_NONE));

	struct fid_mr *mr = expose(&pair->b, pages, 2 * page, REMOTE);

	OK(fi_write(a->ep, "x", 1, NULL, a->peer, 0, KEY, NULL));
	assert_denied(a, "protected");
	OK(fi_read(a->ep, &got, 1, NULL, a->peer, page, KEY, NULL));
	assert_denied(a, "protected");
	OK(fi_read(a->ep, &got, 1, NULL, a->peer, 0, KEY, NULL));
	completion(a->tx);
	assert_int_equal(got, 0);
	OK(fi_close(&mr->fid));
	munmap(pages, 2 * page);
}

static void basic_registration_uses_addresses_and_our_keys(void **state)
{
	struct fi_info *hints = hints_for(FI_EP_RDM, FI_RMA);
	struct side side;
	char targets[2] = { 0 };

	hints->domain_attr->mr_mode = FI_MR_BASIC;
	side_prepare(&side, info_for(hints));
	side_add_endpoint(&side, side.info);
	OK(fi_enable(side.ep));

	struct fid_mr *first = expose(&side, &targets[0], 1, REMOTE);
	struct fid_mr *second = expose(&side, &targets[1], 1, REMOTE);

	OK(fi_write(side.ep, "b", 1, NULL, insert(&side, name_of(&side.ep->fid)),
		    (uintptr_t)&targets[1], fi_mr_key(second), NULL));
	completion(side.tx);
	assert_memory_equal(targets, "\0b", 2);
	OK(fi_close(&first->fid));
	OK(fi_close(&second->fid));
	side_close(&side);
}

/* Each row starts from a target of 12, with a value of 10. */
static const struct {
	enum fi_op op;
	int compare, result;
} arithmetic[] = {
	{ FI_MIN, 0, 10 },       { FI_MAX, 0, 12 },         { FI_SUM, 0, 22 },
	{ FI_PROD, 0, 120 },     { FI_LOR, 0, 1 },          { FI_LAND, 0, 1 },
	{ FI_LXOR, 0, 0 },       { FI_BOR, 0, 14 },         { FI_BAND, 0, 8 },
	{ FI_BXOR, 0, 6 },       { FI_ATOMIC_READ, 0, 12 }, { FI_ATOMIC_WRITE, 0, 10 },
	{ FI_CSWAP, 12, 10 },    { FI_CSWAP, 11, 12 },      { FI_CSWAP_NE, 12, 12 },
	{ FI_CSWAP_NE, 11, 10 }, { FI_CSWAP_LE, 12, 10 },   { FI_CSWAP_LE, 13, 12 },
	{ FI_CSWAP_LT, 11, 10 }, { FI_CSWAP_LT, 12, 12 },   { FI_CSWAP_GE, 12, 10 },
	{ FI_CSWAP_GE, 11, 12 }, { FI_CSWAP_GT, 13, 10 },   { FI_CSWAP_GT, 12, 12 },
	{ FI_MSWAP, 3, 14 },
};

#define EACH_TYPE(X)                                                                               \
	X(FI_INT8, int8_t)                                                                         \
	X(FI_UINT8, uint8_t)                                                                       \
	X(FI_INT16, int16_t)                                                                       \
	X(FI_UINT16, uint16_t)                                                                     \
	X(FI_INT32, int32_t)                                                                       \
	X(FI_UINT32, uint32_t)                                                                     \
	X(FI_INT64, int64_t)                                                                       \
	X(FI_UINT64, uint64_t)                                                                     \
	X(FI_INT128, __int128_t)                                                                   \
	X(FI_UINT128, __uint128_t)                                                                 \
	X(FI_FLOAT, float)                                                                         \
	X(FI_DOUBLE, double)                                                                       \
	X(FI_LONG_DOUBLE, long double)                                                             \
	X(FI_FLOAT_COMPLEX, float complex)                                                         \
	X(FI_DOUBLE_COMPLEX, double complex) X(FI_LONG_DOUBLE_COMPLEX, long double complex)

#define MEMBER(name, type) type as_##name[2];
#define STORE(name, type)                                                                          \
	case name:                                                                                 \
		numbers->as_##name[0] = numbers->as_##name[1] = (type)value;                       \
		break;
#define HOLDS(name, type)                                                                          \
	case name:                                                                                 \
		return numbers->as_##name[0] == (type)value && numbers->as_##name[1] == (type)value;

union numbers {
	EACH_TYPE(MEMBER)
};

static void store(union numbers *numbers, enum fi_datatype type, int value)
{
	switch (type) {
		EACH_TYPE(STORE)
	default:
		fail();
	}
}

static bool holds(const union numbers *numbers, enum fi_datatype type, int value)
{
	switch (type) {
		EACH_TYPE(HOLDS)
	default:
		return false;
	}
}

static void every_atomic_that_is_offered_computes_as_specified(void **state)
{
	struct pair *pair = *state;
	struct side *a = &pair->a;
	union numbers *target =
		mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct fid_mr *mr = expose(&pair->b, target, 1 << 20, REMOTE);
	union numbers value = { 0 }, compare = { 0 }, old;
	size_t offered = 0, count;

	for (enum fi_datatype type = 0; type <= FI_UINT128; type++)
		for (size_t i = 0; i < COUNT(arithmetic); i++) {
			enum fi_op op = arithmetic[i].op;

			if (op >= FI_CSWAP ? fi_compare_atomicvalid(a->ep, type, op, &count)
					   : fi_fetch_atomicvalid(a->ep, type, op, &count))
				continue;
			store(target, type, 12);
			store(&value, type, 10);
			store(&compare, type, arithmetic[i].compare);
			OK(op >= FI_CSWAP
				   ? fi_compare_atomic(a->ep, &value, 2, NULL, &compare, NULL, &old,
						       NULL, a->peer, 0, KEY, type, op, NULL)
				   : fi_fetch_atomic(a->ep, &value, 2, NULL, &old, NULL, a->peer, 0,
						     KEY, type, op, NULL));
			assert_int_equal(completion(a->tx).flags, FI_ATOMIC | FI_READ);
			assert_true(holds(&old, type, 12));
			assert_true(holds(target, type, arithmetic[i].result));
			offered++;
		}
	/* Integers have all the rows, reals all but the bitwise, and complex numbers no order. */
	assert_int_equal(offered, 10 * 25 + 3 * 21 + 3 * 11);
	OK(fi_close(&mr->fid));
	OK(munmap(target, 1 << 20));
}

static void atomics_respect_signs_and_limits(void **state)
{
	struct pair *pair = *state;
	struct side *a = &pair->a;
	int32_t target[2] = { 1, 1 }, negative = -5;
	struct fid_mr *mr = expose(&pair->b, target, sizeof(target), REMOTE);
	size_t most;

	OK(fi_inject_atomic(a->ep, &negative, 1, a->peer, 0, KEY, FI_INT32, FI_MIN));
	OK(fi_atomic(a->ep, &negative, 1, NULL, a->peer, 4, KEY, FI_UINT32, FI_MIN, NULL));
	assert_int_equal(completion(a->tx).flags, FI_ATOMIC | FI_WRITE);
	assert_true(target[0] == -5 && target[1] == 1);
	OK(fi_atomic(a->ep, &negative, 1, NULL, a->peer, 2, KEY, FI_INT32, FI_SUM, NULL));
	failure(a->tx, FI_EINVAL);
	OK(fi_atomicvalid(a->ep, FI_INT32, FI_SUM, &most));
	assert_int_equal(
		fi_atomic(a->ep, target, most + 1, NULL, a->peer, 0, KEY, FI_INT32, FI_SUM, NULL),
		-FI_EMSGSIZE);
	assert_int_equal(fi_atomic(a->ep, target, 1, NULL, a->peer, 0, KEY, FI_FLOAT, FI_BOR, NULL),
			 -FI_EOPNOTSUPP);
	assert_int_equal(fi_atomicvalid(a->ep, FI_INT32, FI_CSWAP, &most), -FI_EOPNOTSUPP);
	OK(fi_close(&mr->fid));
}

static void remote_writes_are_counted_by_endpoint_and_by_region(void **state)
{
	struct pair *pair = *state;
	char target[2];
	struct fid_mr *mr = expose(&pair->b, target, sizeof(target), REMOTE);
	struct fid_cntr *by_region = open_counter(&pair->b), *by_endpoint = open_counter(&pair->b);

	OK(fi_mr_bind(mr, &by_region->fid, FI_REMOTE_WRITE));
	flush(&pair->a, &pair->b);
	OK(fi_inject_write(pair->a.ep, "1", 1, pair->a.peer, 0, KEY));
	OK(fi_cntr_wait(by_region, 1, PATIENCE_MS));
	OK(fi_ep_bind(pair->b.ep, &by_endpoint->fid, FI_REMOTE_WRITE));
	OK(fi_inject_write(pair->a.ep, "2", 1, pair->a.peer, 1, KEY));
	OK(fi_cntr_wait(by_region, 2, PATIENCE_MS));
	assert_int_equal(fi_cntr_read(by_endpoint), 1);
	assert_memory_equal(target, "12", 2);
	OK(fi_close(&mr->fid));
	OK(fi_close(&pair->b.ep->fid));
	pair->b.ep = NULL;
	OK(fi_close(&by_region->fid));
	OK(fi_close(&by_endpoint->fid));
}

static void triggered_sends_go_in_the_order_of_their_thresholds(void **state)
{
	struct pair *pair = *state;
	struct fid_cntr *counter = open_counter(&pair->a);
	struct fi_triggered_context contexts[3];
	const size_t thresholds[] = { 5, 2, 5 };
	char got[4] = "";

	for (size_t i = 0; i < 3; i++) {
		char letter = (char)('a' + i);
		struct fi_msg message = { &(struct iovec){ &letter, 1 }, NULL, 1, pair->a.peer,
					  .context = &contexts[i] };

		contexts[i] = (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD,
							     { { counter, thresholds[i] } } };
		OK(fi_sendmsg(pair->a.ep, &message, FI_TRIGGER | FI_INJECT));
		OK(fi_recv(pair->b.ep, &got[i], 1, NULL, FI_ADDR_UNSPEC, NULL));
	}
	OK(fi_cntr_add(counter, 1));
	flush(&pair->a, &pair->b);
	assert_int_equal(fi_close(&counter->fid), -FI_EBUSY);
	OK(fi_cntr_add(counter, 4));
	for (size_t i = 0; i < 3; i++)
		completion(pair->b.rx);
	assert_string_equal(got, "bac");
	OK(fi_close(&counter->fid));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(a_read_sees_the_writes_before_it),
		PAIR_TEST(a_write_with_data_needs_no_receive),
		PAIR_TEST(a_denied_access_says_why_and_spoils_no_other),
		PAIR_TEST(a_region_may_be_the_whole_address_space),
		PAIR_TEST(pages_without_the_right_fail_the_request_and_not_their_owner),
		cmocka_unit_test(basic_registration_uses_addresses_and_our_keys),
		PAIR_TEST(every_atomic_that_is_offered_computes_as_specified),
		PAIR_TEST(atomics_respect_signs_and_limits),
		PAIR_TEST(remote_writes_are_counted_by_endpoint_and_by_region),
		PAIR_TEST(triggered_sends_go_in_the_order_of_their_thresholds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
