/* locking.c: mlockall does not make our sparse mappings resident. It needs the right to lock. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "verbs/fixture/fixture.h"

#define SKIPPED 77

static size_t resident_bytes(void)
{
	char text[128] = "";
	int file = open("/proc/self/statm", O_RDONLY);

	assert_true(read(file, text, sizeof(text) - 1) > 0);
	close(file);
	return strtoul(strchr(text, ' '), NULL, 10) * getpagesize();
}

static void a_process_that_locks_all_of_its_memory_stays_small(void **state)
{
	node_peer();
	assert_return_code(mlockall(MCL_CURRENT | MCL_FUTURE), errno);

	size_t before = resident_bytes();
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, 8);

	for (int i = 0; i < 20; i++) {
		struct buffer target = buffer_new(pair.b.node, 64 * KIB);

		expect_outcome(&pair.a, work_of(IBV_WR_RDMA_WRITE, source, target), IBV_WC_SUCCESS);
	}
	assert_in_range(resident_bytes() - before, 0, 16 * MIB);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(a_process_that_locks_all_of_its_memory_stays_small),
	};

	if (mmap(NULL, 1024 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0) ==
	    MAP_FAILED) {
		fputs("skipped: this needs root, or ulimit -l unlimited\n", stderr);
		return SKIPPED;
	}
	return run_tests_apart(tests, argv);
}
