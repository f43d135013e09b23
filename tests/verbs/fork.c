/* fork.c: a child gets a copy of registered memory, and takes nothing from its parent. */
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "verbs/fixture/fixture.h"

#define LENGTH 100000

/* The child's copy of a buffer. */
static struct buffer inherited(struct node *child, struct buffer buffer)
{
	buffer.node = child;
	return buffer;
}

static void write_pattern(const struct qp *qp, struct buffer target, uint64_t pattern)
{
	struct buffer source = buffer_new(qp->node, target.length);

	buffer_fill(source, pattern);
	expect_outcome(qp, work_of(IBV_WR_RDMA_WRITE, source, target), IBV_WC_SUCCESS);
}

static void parent_and_child_each_have_their_own_memory(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer memory = buffer_new_ragged(pair.a.node, LENGTH);

	write_pattern(&pair.b, memory, 1);

	struct buffer copy = inherited(node_fork_heir(), memory);

	write_pattern(&pair.b, memory, 2);
	expect_pattern(memory, 2);
	expect_pattern(copy, 1);
	buffer_fill(copy, 3);
	expect_pattern(memory, 2);
	buffer_deregister(memory);
	expect_pattern(copy, 3);
}

static void a_child_goes_on_using_the_context_and_its_regions(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer memory = buffer_new_ragged(pair.a.node, LENGTH);

	write_pattern(&pair.b, memory, 1);

	struct node *child = node_fork_heir();
	struct pair to_parent = pair_between(child, pair.a.node, IBV_QPT_RC);
	struct pair from_peer = pair_between(pair.b.node, child, IBV_QPT_RC);

	write_pattern(&from_peer.a, inherited(child, memory), 2);
	expect_pattern(inherited(child, memory), 2);
	expect_pattern(memory, 1);
	expect_outcome(&to_parent.a, work_of(IBV_WR_RDMA_WRITE, memory, memory), IBV_WC_SUCCESS);
	expect_pattern(memory, 2);
	expect_working(&pair.b, &pair.a);
}

static void a_child_that_destroys_what_it_inherited_leaves_the_parent_working(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer memory = buffer_new(pair.a.node, LENGTH);

	write_pattern(&pair.b, memory, 1);
	post_receive(&pair.a, 1, memory);

	struct node *child = node_fork_heir();

	node_release(child, pair.a.ibv);
	node_release(child, pair.a.recv_cq);
	node_release(child, memory.mr);
	expect_pattern(inherited(child, memory), 1);
	node_end(child);

	write_pattern(&pair.b, memory, 2);
	expect_pattern(memory, 2);
	expect_outcome(&pair.b, (struct work){ .opcode = IBV_WR_SEND }, IBV_WC_SUCCESS);
	expect_receive(&pair.a, 1, IBV_WC_SUCCESS);
}

static void a_child_cannot_speak_for_its_parents_qp(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer source = buffer_new(pair.a.node, LENGTH);
	struct buffer target = buffer_new(pair.b.node, LENGTH);
	struct qp stale = pair.a;

	write_pattern(&pair.a, target, BLANK);
	buffer_fill(source, 1);
	stale.node = node_fork_heir();
	assert_int_not_equal(try_post(&stale, work_of(IBV_WR_RDMA_WRITE, source, target)), 0);
	expect_explanation("fork");
	expect_working(&pair.a, &pair.b);
	expect_pattern(target, BLANK);
}

static void leave_a_child(void *unused)
{
	pid_t pid = fork();

	assert_return_code(pid, 0);
	if (pid)
		return;
	for (;;)
		pause();
}

static void a_death_is_noticed_although_a_child_lives_on(void **state)
{
	struct pair pair = pair_new(IBV_QPT_RC);

	qp_make_impatient(&pair.a);
	pair_start(&pair);
	expect_working(&pair.a, &pair.b);
	node_call(pair.b.node, leave_a_child, &(int){ 0 });
	node_kill(pair.b.node);
	expect_outcome(&pair.a, (struct work){ .opcode = IBV_WR_SEND }, IBV_WC_RETRY_EXC_ERR);
}

static void forks_and_spawns_under_traffic_lose_no_addition(void **state)
{
	struct pair pair = pair_connect(IBV_QPT_RC);
	struct buffer word = buffer_new(pair.a.node, LENGTH);
	struct stream stream = { .qp = pair.b,
				 .work = work_of(IBV_WR_ATOMIC_FETCH_AND_ADD,
						 buffer_new(pair.b.node, 8), word) };
	char *command[] = { "true", NULL }, *no_variables[] = { NULL };
	pid_t pid;
	int status;

	buffer_store_word(word, 0);
	node_begin(pair.b.node, stream_until_failure, &stream);
	for (int round = 0; round < 5; round++) {
		node_end(node_fork());
		assert_int_equal(posix_spawnp(&pid, command[0], NULL, NULL, command, no_variables),
				 0);
		assert_int_equal(waitpid(pid, &status, 0), pid);
		assert_int_equal(status, 0);
	}
	buffer_deregister(word);
	node_finish(pair.b.node, &stream);
	assert_int_equal(stream.failure, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(buffer_load_word(word), stream.succeeded);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(parent_and_child_each_have_their_own_memory),
		TEST(a_child_goes_on_using_the_context_and_its_regions),
		TEST(a_child_that_destroys_what_it_inherited_leaves_the_parent_working),
		TEST(a_child_cannot_speak_for_its_parents_qp),
		TEST(a_death_is_noticed_although_a_child_lives_on),
		TEST(forks_and_spawns_under_traffic_lose_no_addition),
	};

	return run_tests_apart(tests, argv);
}
