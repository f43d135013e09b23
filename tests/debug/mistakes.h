/* mistakes.h: each test of --check runs twice: with its mistake, and as a correct twin. */
#ifndef TESTS_DEBUG_MISTAKES_H
#define TESTS_DEBUG_MISTAKES_H

#include <stdlib.h>
#include <sys/mman.h>

#include "verbs/fixture/runner.h"

#define REPORTED 66
#define AREA ((size_t)256 << 10)

/* clang-format off */
#define MISTAKE(f, ...) \
	{ .name = #f " (mistake)", .run = (f), .state = "", .status = REPORTED, __VA_ARGS__ }, \
	{ .name = #f " (twin)", .run = (f), __VA_ARGS__ }
/* clang-format on */

/* Is this the run with the mistake? */
#define mistaken(state) (*(state) != NULL)

/* The mistake has had a report with @text, and the twin has had none at all. */
#define expect_verdict(state, text)                                                                \
	do {                                                                                       \
		if (mistaken(state))                                                               \
			expect_explanation(text);                                                  \
		else                                                                               \
			assert_int_equal(count_explanations("check: "), 0);                        \
	} while (0)

/* Fresh memory: at @where, in place of whatever is there, or anywhere for NULL. */
static inline uint8_t *map_area(void *where)
{
	uint8_t *area = mmap(where, AREA, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED : 0), -1, 0);

	assert_ptr_not_equal(area, MAP_FAILED);
	return area;
}

/* Nothing else can take the addresses, as it could after munmap, and touching them faults. */
static inline void retire_area(void *area)
{
	assert_ptr_equal(
		mmap(area, AREA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), area);
}

/* Before the first RDMA call. */
static inline void enable(const char *variable)
{
	assert_return_code(setenv(variable, "1", 1), 0);
}

#endif
