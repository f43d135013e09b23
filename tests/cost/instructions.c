/* instructions.c: short operations keep to their budgets. These leave room for other compilers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cost/stepper.h"

/* Fewer means that the count is wrong. */
#define FEWEST 100

static void expect_within(const struct workload *workload, unsigned budget)
{
	unsigned count = count_instructions(workload);

	print_message("%u instructions, of a budget of %u\n", count, budget);
	assert_in_range(count, FEWEST, budget);
}

static void a_send_and_its_receive(void **state)
{
	expect_within(&rc_send, 850);
}

static void the_same_with_immediate_data(void **state)
{
	expect_within(&rc_send_with_immediate, 850);
}

static void the_same_through_ibv_wr(void **state)
{
	expect_within(&rc_send_built, 950);
}

static void a_write_to_mapped_pages(void **state)
{
	expect_within(&direct_write, 470);
}

static void a_tagged_send_and_its_receive(void **state)
{
	expect_within(&tagged_send, 800);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_send_and_its_receive),
		cmocka_unit_test(the_same_with_immediate_data),
		cmocka_unit_test(the_same_through_ibv_wr),
		cmocka_unit_test(a_write_to_mapped_pages),
		cmocka_unit_test(a_tagged_send_and_its_receive),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
