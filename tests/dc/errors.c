/* The faults of docs/dc.md: each stops its initiator, touches nothing, and spares the target. */
#include "dc/dc_fixture.h"

#define LENGTH (16 * KIB)

struct scene {
	struct target target;
	struct qp initiator; /* in RESET */
	struct buffer local, remote;
};

static struct scene scene_with_rights(void **state, unsigned access)
{
	struct scene scene;

	interface_from(state);
	scene.target = target_with_rights(node_peer(), access);
	scene.initiator = initiator_create(node_here());
	scene.local = buffer_with_pattern(node_here(), LENGTH, 1);
	scene.remote = buffer_new(node_peer(), LENGTH);
	return scene;
}

static struct scene scene_new(void **state)
{
	return scene_with_rights(state, ACCESS_REMOTE);
}

/* Starts the initiator afresh, and has it fail on @work with a sound write queued behind. */
static void expect_failure(struct scene *scene, const struct target *aim, struct work work,
			   enum ibv_wc_status status)
{
	struct target healthy = target_new(node_here());
	struct buffer spared = buffer_new(node_here(), LENGTH);
	struct work behind = work_of(IBV_WR_RDMA_WRITE, scene->local, spared);

	behind.id = 1;
	initiator_start(&scene->initiator);
	dc_post(&scene->initiator, aim, work);
	dc_post(&scene->initiator, &healthy, behind);
	expect_send(&scene->initiator, 0, status);
	expect_send(&scene->initiator, 1, IBV_WC_WR_FLUSH_ERR);
	expect_state(&scene->initiator, IBV_QPS_ERR);
	expect_pattern(spared, BLANK);
	expect_pattern(scene->local, 1);
	if (scene->remote.node->pid)
		expect_pattern(scene->remote, BLANK);
}

/* The target still serves another initiator, and the failed one once it is revived. */
static void expect_recovery(struct scene *scene)
{
	struct qp other = initiator_new(node_here());

	expect_no_completion(&scene->target.qp);
	assert_false(node_has_event(scene->target.qp.node));
	expect_reaching(&other, &scene->target);
	scene->initiator.attr = other.attr;
	initiator_start(&scene->initiator);
	expect_reaching(&scene->initiator, &scene->target);
}

static struct work work_in(const struct scene *scene, enum ibv_wr_opcode opcode)
{
	return work_of(opcode, scene->local, scene->remote);
}

static void number_that_is_no_target_exhausts_the_retries(void **state)
{
	struct scene scene = scene_new(state);
	struct target destroyed = target_new(node_peer());
	struct pair connected = pair_connect(IBV_QPT_RC);
	const struct target aims[] = { destroyed,
				       { .qp = initiator_new(node_peer()) },
				       { .qp = connected.b, .key = connected.a.number } };

	target_destroy(&destroyed);
	qp_make_impatient(&scene.initiator);
	for (size_t i = 0; i < RDMUX_COUNT(aims); i++)
		expect_failure(&scene, &aims[i], work_in(&scene, IBV_WR_RDMA_WRITE),
			       IBV_WC_RETRY_EXC_ERR);
	expect_explanation("only sends");
	expect_recovery(&scene);
}

static void dead_target_exhausts_the_retries(void **state)
{
	struct scene scene = scene_new(state);

	initiator_start(&scene.initiator);
	expect_reaching(&scene.initiator, &scene.target);
	node_kill(node_peer());
	qp_make_impatient(&scene.initiator);
	expect_failure(&scene, &scene.target, work_in(&scene, IBV_WR_SEND), IBV_WC_RETRY_EXC_ERR);
}

static void wrong_key_fails_every_operation_and_is_counted_once(void **state)
{
	struct scene scene = scene_new(state);
	struct target wrong = scene.target;
	unsigned violations = 0;

	post_receive(&scene.target.qp, 9, scene.remote);
	for (int opcode = 0; opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD; opcode++) {
		/* Across all 64 bits. */
		wrong.key = scene.target.key ^ UINT64_C(1) << (63 - 10 * opcode);
		expect_failure(&scene, &wrong, work_in(&scene, opcode), IBV_WC_REM_ACCESS_ERR);
		violations++;
	}
	expect_explanation("is not the access key");
	if (interface_is(EXP))
		assert_int_equal(target_query(&scene.target).key_violations, violations);

	initiator_start(&scene.initiator);
	expect_dc_outcome(&scene.initiator, &scene.target, work_in(&scene, IBV_WR_SEND),
			  IBV_WC_SUCCESS);
	expect_receive(&scene.target.qp, 9, IBV_WC_SUCCESS);
	expect_pattern(scene.remote, 1);
	expect_recovery(&scene);
}

static void wrong_key_after_the_right_one_stops_a_send_to_another_target(void **state)
{
	struct scene scene = scene_new(state);
	struct target wrong = scene.target, healthy = target_new(node_peer());

	wrong.key++;
	initiator_start(&scene.initiator);
	expect_reaching(&scene.initiator, &healthy);
	expect_reaching(&scene.initiator, &scene.target);
	post_receive(&healthy.qp, 0, scene.remote);
	dc_send(&scene.initiator, &wrong, 1, scene.local);
	dc_send(&scene.initiator, &healthy, 2, scene.local);
	expect_send(&scene.initiator, 1, IBV_WC_REM_ACCESS_ERR);
	expect_send(&scene.initiator, 2, IBV_WC_WR_FLUSH_ERR);
	pause_microseconds(A_WHILE);
	expect_no_completion(&healthy.qp);
	expect_pattern(scene.remote, BLANK);
}

static void arming_gives_one_event_for_the_next_violation(void **state)
{
	struct scene scene = scene_new(state);
	struct target wrong = scene.target;
	/* It goes in many pieces, and is still one violation. */
	struct work send = work_of(IBV_WR_SEND, buffer_new(node_here(), MIB), scene.remote);

	wrong.key++;
	for (int round = 0; round < 2; round++) {
		target_arm(&scene.target);
		target_arm(&scene.target);
		assert_false(node_has_event(node_peer()));
		expect_failure(&scene, &wrong, send, IBV_WC_REM_ACCESS_ERR);
		expect_failure(&scene, &wrong, send, IBV_WC_REM_ACCESS_ERR);
		expect_target_event(&scene.target, IBV_EXP_EVENT_DCT_KEY_VIOLATION);
	}
	assert_int_equal(target_query(&scene.target).key_violations, 4);
	expect_recovery(&scene);
}

static void empty_srq_exhausts_the_rnr_retries(void **state)
{
	struct scene scene = scene_new(state);

	scene.initiator.attr.rnr_retry = 2;
	expect_failure(&scene, &scene.target, work_in(&scene, IBV_WR_SEND),
		       IBV_WC_RNR_RETRY_EXC_ERR);
	expect_recovery(&scene);
}

static void empty_srq_is_waited_for_when_rnr_retry_is_7(void **state)
{
	struct scene scene = scene_new(state);

	initiator_start(&scene.initiator);
	dc_send(&scene.initiator, &scene.target, 1, scene.local);
	pause_microseconds(A_WHILE);
	expect_no_completion(&scene.initiator);
	post_receive(&scene.target.qp, 2, scene.remote);
	expect_send(&scene.initiator, 1, IBV_WC_SUCCESS);
	expect_receive(&scene.target.qp, 2, IBV_WC_SUCCESS);
	expect_pattern(scene.remote, 1);
}

static void bad_rkey_range_right_or_domain_is_an_access_error(void **state)
{
	struct scene scene = scene_new(state);
	struct buffer bad[] = {
		scene.remote,
		scene.remote,
		buffer_register(scene.remote, IBV_ACCESS_LOCAL_WRITE),
		buffer_new_with(node_peer(), (struct buffer_options){ .length = LENGTH,
								      .access = ACCESS_ALL,
								      .pd = pd_new(node_peer()) }),
	};

	bad[0].rkey++;
	bad[1].bytes++;
	for (size_t i = 0; i < 2 * RDMUX_COUNT(bad); i++) {
		enum ibv_wr_opcode opcode = i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;

		expect_failure(&scene, &scene.target, work_of(opcode, scene.local, bad[i / 2]),
			       IBV_WC_REM_ACCESS_ERR);
		expect_target_event(&scene.target, IBV_EXP_EVENT_DCT_ACCESS_ERR);
	}
	expect_pattern(bad[3], BLANK);
	expect_recovery(&scene);
}

static void right_that_the_target_lacks_is_an_access_error(void **state)
{
	struct scene scene = scene_with_rights(state, IBV_ACCESS_REMOTE_WRITE);

	expect_failure(&scene, &scene.target, work_in(&scene, IBV_WR_RDMA_READ),
		       IBV_WC_REM_ACCESS_ERR);
	expect_target_event(&scene.target, IBV_EXP_EVENT_DCT_ACCESS_ERR);
	expect_recovery(&scene);
}

static void misaligned_atomic_is_an_invalid_request(void **state)
{
	struct scene scene = scene_new(state);
	struct work work = work_in(&scene, IBV_WR_ATOMIC_FETCH_AND_ADD);

	work.remote.bytes += 4;
	expect_failure(&scene, &scene.target, work, IBV_WC_REM_INV_REQ_ERR);
	expect_target_event(&scene.target, IBV_EXP_EVENT_DCT_REQ_ERR);
	expect_recovery(&scene);
}

static void message_longer_than_the_receive_fails_on_both_sides(void **state)
{
	struct scene scene = scene_new(state);

	post_receive(&scene.target.qp, 9, buffer_slice(scene.remote, 0, LENGTH - 1));
	expect_failure(&scene, &scene.target, work_in(&scene, IBV_WR_SEND), IBV_WC_REM_INV_REQ_ERR);
	expect_receive(&scene.target.qp, 9, IBV_WC_LOC_LEN_ERR);
	expect_recovery(&scene);
}

static void receive_with_a_bad_lkey_fails_on_both_sides(void **state)
{
	struct scene scene = scene_new(state);
	struct buffer bad = scene.remote;

	bad.lkey++;
	post_receive(&scene.target.qp, 9, bad);
	expect_failure(&scene, &scene.target, work_in(&scene, IBV_WR_SEND), IBV_WC_REM_OP_ERR);
	expect_receive(&scene.target.qp, 9, IBV_WC_LOC_PROT_ERR);
	expect_recovery(&scene);
}

static void initiator_killed_in_the_middle_of_a_message_costs_no_receive(void **state)
{
	struct scene scene = scene_new(state);
	struct qp victim = initiator_new(node_fork());
	struct buffer large = buffer_new(node_peer(), 16 * MIB);

	expect_reaching(&victim, &scene.target);
	post_receive(&scene.target.qp, 9, large);
	/* With the target stopped, only the start of the message gets away. */
	node_stop(node_peer());
	dc_send(&victim, &scene.target, 0, buffer_new(victim.node, large.length));
	node_kill(victim.node);
	node_resume(node_peer());

	initiator_start(&scene.initiator);
	expect_dc_outcome(&scene.initiator, &scene.target, work_in(&scene, IBV_WR_SEND),
			  IBV_WC_SUCCESS);
	assert_int_equal(expect_receive(&scene.target.qp, 9, IBV_WC_SUCCESS).byte_len, LENGTH);
	expect_pattern(buffer_slice(large, 0, LENGTH), 1);
	expect_recovery(&scene);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST_BOTH(number_that_is_no_target_exhausts_the_retries),
		TEST_BOTH(dead_target_exhausts_the_retries),
		TEST_BOTH(wrong_key_fails_every_operation_and_is_counted_once),
		TEST_BOTH(wrong_key_after_the_right_one_stops_a_send_to_another_target),
		TEST_WITH(arming_gives_one_event_for_the_next_violation, "ibv_exp",
			  &(const enum interface){ EXP }),
		TEST_BOTH(empty_srq_exhausts_the_rnr_retries),
		TEST_BOTH(empty_srq_is_waited_for_when_rnr_retry_is_7),
		TEST_BOTH(bad_rkey_range_right_or_domain_is_an_access_error),
		TEST_BOTH(right_that_the_target_lacks_is_an_access_error),
		TEST_BOTH(misaligned_atomic_is_an_invalid_request),
		TEST_BOTH(message_longer_than_the_receive_fails_on_both_sides),
		TEST_BOTH(receive_with_a_bad_lkey_fails_on_both_sides),
		TEST_BOTH(initiator_killed_in_the_middle_of_a_message_costs_no_receive),
	};

	return run_tests_apart(tests, argv);
}
