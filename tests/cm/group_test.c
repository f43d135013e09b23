/* The engine's roster of multicast members. */
#include <stdlib.h>
#include <sys/wait.h>

#include "cm/fixture.h"
#include "cm/group.h"
#include "init/start.h"
#include "runtime/engine.h"

/* Enough to make the roster move. */
#define MEMBERS 20

static const struct in6_addr group = { .s6_addr = { 0xff, 0x0e, [15] = 1 } };
static _Thread_local bool fork_at_next_move;
static uintptr_t stale; /* in the child: where the roster was */
static int child_status = -1;

/* Takes the C library's place, to fork while the roster still points to where it was. */
RDMUX_API void *reallocarray(void *old, size_t count, size_t size)
{
	volatile uintptr_t before = (uintptr_t)old;

	if (stale && before == stale)
		_exit(1);

	void *moved = realloc(old, count * size);

	if (before && fork_at_next_move) {
		fork_at_next_move = false;

		pid_t child = fork();

		if (!child) {
			stale = before;
			_exit(rdmux_group_next(&group, 0) != 1);
		}
		waitpid(child, &child_status, 0);
	}
	return moved;
}

static void a_child_does_not_use_a_roster_that_was_being_read_in(void **state)
{
	static struct rdmux_membership memberships[MEMBERS];

	assert_int_equal(rdmux_engine_start(), 0);
	rdmux_engine_lock();

	int err = rdmux_groups_follow();

	for (unsigned i = 0; !err && i < MEMBERS; i++)
		err = rdmux_group_join(&memberships[i], &group, i + 1);
	rdmux_engine_unlock();
	assert_int_equal(err, 0);
	fork_at_next_move = true;
	assert_int_equal(rdmux_group_next(&group, 0), 1);
	assert_int_equal(child_status, 0);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(a_child_does_not_use_a_roster_that_was_being_read_in),
	};

	return run_tests_apart(tests, argv);
}
