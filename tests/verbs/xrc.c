/* xrc.c: the sender is here, the target at the peer, and an SRQ there or in a third process. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "verbs/fixture/fixture.h"

#define LENGTH (100 * KIB)
#define FILE_NAME "domain"
#define TEST_BOTH(f) TEST(f), TEST_WITH(f, "another process's SRQ", "yes")

struct opening {
	const char *file; /* NULL for none */
	int flags, error;
	struct ibv_xrcd *xrcd;
};

/* An SRQ in a PD of its own, with a buffer there. As a QP, it has the target's number. */
struct mailbox {
	struct qp qp;
	struct ibv_xrcd *xrcd;
	struct ibv_pd *pd;
	uint32_t number;
	struct buffer buffer;
};

struct scene {
	struct ibv_xrcd *xrcd;
	struct node *third;
	struct qp sender, target;
	struct mailbox box;
	struct buffer local;
};

static int close_xrcd(void *xrcd)
{
	return ibv_close_xrcd(xrcd);
}

static void open_here(void *arguments)
{
	struct opening *opening = arguments;
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = opening->file ? open(opening->file, O_RDONLY | O_CREAT, 0600) : -1,
		.oflags = opening->flags,
	};

	opening->xrcd = ibv_open_xrcd(node_here()->context, &attr);
	opening->error = opening->xrcd ? 0 : errno;
	if (opening->xrcd)
		keep(opening->xrcd, close_xrcd);
	if (attr.fd >= 0)
		close(attr.fd);
}

static struct ibv_xrcd *expect_open(struct node *node, const char *file, int flags, int error)
{
	struct opening opening = { .file = file, .flags = flags };

	node_call(node, open_here, &opening);
	assert_int_equal(opening.error, error);
	return opening.xrcd;
}

static int destroy_srq(void *srq)
{
	return ibv_destroy_srq(srq);
}

static void make_srq(void *arguments)
{
	struct mailbox *box = arguments;
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = QP_DEPTH, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = box->pd,
		.xrcd = box->xrcd,
		.cq = box->qp.recv_cq,
	};

	box->qp.srq = keep(ibv_create_srq_ex(node_here()->context, &attr), destroy_srq);
	assert_int_equal(ibv_get_srq_num(box->qp.srq, &box->number), 0);
}

static struct mailbox mailbox_new(const struct scene *scene, struct node *node, const char *file)
{
	struct mailbox box = {
		.qp = { .node = node,
			.recv_cq = cq_new(node, QP_DEPTH, NULL),
			.number = scene->target.number },
		.xrcd = expect_open(node, file, O_CREAT, 0),
		.pd = pd_new(node),
	};

	box.qp.send_cq = box.qp.recv_cq;
	box.buffer = buffer_new_with(
		node,
		(struct buffer_options){ .length = LENGTH, .access = ACCESS_ALL, .pd = box.pd });
	node_call(node, make_srq, &box);
	return box;
}

static struct qp target_new(struct node *node, struct ibv_xrcd *xrcd)
{
	return qp_create(node, (struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV,
							     .comp_mask = IBV_QP_INIT_ATTR_XRCD,
							     .xrcd = xrcd });
}

/* Its QPs are not connected yet. */
static struct scene scene_new(bool relayed)
{
	struct scene scene = { .xrcd = expect_open(node_peer(), FILE_NAME, O_CREAT, 0) };

	scene.third = node_fork();
	scene.target = target_new(node_peer(), scene.xrcd);
	scene.sender = qp_new(node_here(), IBV_QPT_XRC_SEND);
	scene.box = mailbox_new(&scene, relayed ? scene.third : node_peer(), FILE_NAME);
	scene.local = buffer_new(node_here(), LENGTH);
	buffer_fill(scene.local, 1);
	return scene;
}

static struct scene scene_connect(bool relayed)
{
	struct scene scene = scene_new(relayed);

	qp_connect(&scene.sender, &scene.target);
	return scene;
}

static struct work work_for(const struct mailbox *box, enum ibv_wr_opcode opcode,
			    struct buffer local)
{
	struct work work = work_of(opcode, local, box->buffer);

	work.srq_number = box->number;
	work.immediate = 77;
	return work;
}

static void expect_request(const struct scene *scene, enum ibv_wr_opcode opcode,
			   enum ibv_wc_status status)
{
	expect_outcome(&scene->sender, work_for(&scene->box, opcode, scene->local), status);
}

static void every_operation_reaches_the_srq_and_its_pd(void **state)
{
	struct scene scene = scene_connect(*state);
	struct mailbox *box = &scene.box;

	post_receive(&box->qp, 1, box->buffer);
	post_receive(&box->qp, 2, box->buffer);
	expect_request(&scene, IBV_WR_SEND, IBV_WC_SUCCESS);
	assert_int_equal(expect_receive(&box->qp, 1, IBV_WC_SUCCESS).byte_len, LENGTH);
	expect_pattern(box->buffer, 1);
	buffer_fill(scene.local, 2);
	expect_request(&scene, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_SUCCESS);
	assert_int_equal(be32toh(expect_receive(&box->qp, 2, IBV_WC_SUCCESS).imm_data), 77);
	expect_pattern(box->buffer, 2);
	buffer_fill(box->buffer, 3);
	expect_request(&scene, IBV_WR_RDMA_READ, IBV_WC_SUCCESS);
	expect_pattern(scene.local, 3);
	buffer_store_word(buffer_slice(box->buffer, 0, 8), 41);
	expect_request(&scene, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_SUCCESS);
	assert_int_equal(buffer_load_word(buffer_slice(scene.local, 0, 8)), 41);
	assert_int_equal(buffer_load_word(buffer_slice(box->buffer, 0, 8)), 42);
}

static void writes_take_the_direct_path_once_the_srq_has_been_named(void **state)
{
	struct scene scene = scene_connect(false);

	scene.box = mailbox_new(&scene, node_peer(), FILE_NAME);
	scene.local.length = 64 * KIB;
	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);

	struct traffic before = traffic_now();

	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	expect_traffic(before, path_of_writes_and_reads(), scene.local.length);
}

static void any_mix_of_srqs_keeps_the_order_and_each_its_own_bytes(void **state)
{
	enum {
		COUNT = 40,
		PART = LENGTH / COUNT
	};
	struct scene scene = scene_connect(false);
	struct mailbox boxes[] = { scene.box, mailbox_new(&scene, node_peer(), FILE_NAME),
				   mailbox_new(&scene, scene.third, FILE_NAME) };
	struct mailbox parts[COUNT];
	bool sends[COUNT];

	for (int id = 0; id < COUNT; id++) {
		parts[id] = boxes[random_below(RDMUX_COUNT(boxes))];
		parts[id].buffer = buffer_slice(parts[id].buffer, id * PART, PART);
		sends[id] = random_below(2);
		buffer_fill(sends[id] ? buffer_slice(scene.local, id * PART, PART)
				      : parts[id].buffer,
			    2 + id);
		if (sends[id])
			post_receive(&parts[id].qp, id, parts[id].buffer);
	}
	for (int id = 0; id < COUNT; id++) {
		struct work work = work_for(&parts[id], sends[id] ? IBV_WR_SEND : IBV_WR_RDMA_READ,
					    buffer_slice(scene.local, id * PART, PART));

		work.id = id;
		post(&scene.sender, work);
	}
	for (int id = 0; id < COUNT; id++) {
		expect_send(&scene.sender, id, IBV_WC_SUCCESS);
		if (sends[id])
			expect_receive(&parts[id].qp, id, IBV_WC_SUCCESS);
		expect_pattern(parts[id].buffer, 2 + id);
		expect_pattern(buffer_slice(scene.local, id * PART, PART), 2 + id);
	}
}

static void a_key_of_another_srqs_pd_is_refused(void **state)
{
	struct scene scene = scene_connect(*state);
	struct mailbox other = mailbox_new(&scene, scene.box.qp.node, FILE_NAME);

	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	buffer_fill(scene.box.buffer, BLANK);
	scene.box.number = other.number;
	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
	expect_pattern(scene.box.buffer, BLANK);
}

static void an_srq_of_another_domain_is_refused(void **state)
{
	struct scene scene = scene_connect(*state);

	scene.box = mailbox_new(&scene, scene.box.qp.node, "another");
	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_REM_INV_REQ_ERR);
	expect_pattern(scene.box.buffer, BLANK);
	expect_explanation("check remote_srqn");
	expect_event(node_peer(), IBV_EVENT_QP_REQ_ERR);
	expect_state(&scene.target, IBV_QPS_ERR);
}

static void a_destroyed_srq_takes_its_completions_and_its_number_with_it(void **state)
{
	struct scene scene = scene_connect(*state);

	post_receive(&scene.box.qp, 1, scene.box.buffer);
	expect_request(&scene, IBV_WR_SEND, IBV_WC_SUCCESS);
	node_release(scene.box.qp.node, scene.box.qp.srq);
	expect_no_completion(&scene.box.qp);
	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_REM_INV_REQ_ERR);
}

static void the_targets_rights_apply(void **state)
{
	struct scene scene = scene_new(*state);

	scene.target.attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
	qp_connect(&scene.sender, &scene.target);
	expect_request(&scene, IBV_WR_RDMA_READ, IBV_WC_SUCCESS);
	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
	expect_event(node_peer(), IBV_EVENT_QP_ACCESS_ERR);
}

static void a_target_is_silent_to_a_sender_that_is_not_its_own(void **state)
{
	struct scene scene = scene_connect(*state);

	scene.sender = qp_new(node_here(), IBV_QPT_XRC_SEND);
	qp_aim(&scene.sender, &scene.target);
	qp_make_impatient(&scene.sender);
	qp_move(&scene.sender, IBV_QPS_RTS);
	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR);
	expect_explanation("is connected to QP");
	expect_pattern(scene.box.buffer, BLANK);
}

static void a_receive_that_is_too_small_fails_at_both_ends(void **state)
{
	struct scene scene = scene_connect(*state);

	post_receive(&scene.box.qp, 1, buffer_slice(scene.box.buffer, 0, KIB));
	expect_request(&scene, IBV_WR_SEND, IBV_WC_REM_INV_REQ_ERR);
	expect_receive(&scene.box.qp, 1, IBV_WC_LOC_LEN_ERR);
}

static void a_files_domain_exists_while_any_process_has_it_open(void **state)
{
	expect_open(node_peer(), FILE_NAME, 0, EAGAIN);
	expect_open(node_peer(), FILE_NAME, O_CREAT | O_EXCL, 0);
	expect_open(node_here(), FILE_NAME, O_CREAT | O_EXCL, EINVAL);
	node_release(node_here(), expect_open(node_here(), FILE_NAME, 0, 0));
	node_end(node_peer());
	expect_open(node_here(), FILE_NAME, 0, EAGAIN);
}

static struct ibv_qp *open_qp(struct ibv_xrcd *xrcd, uint32_t number)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_RESERVED - 1,
		.qp_num = number,
		.xrcd = xrcd,
		.qp_context = xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(xrcd->context, &attr);
}

static void an_opened_target_outlives_its_first_handle_and_has_its_events(void **state)
{
	struct scene scene = scene_connect(false);
	struct ibv_xrcd *second = expect_open(node_peer(), FILE_NAME, 0, 0);
	struct ibv_qp *opened = open_qp(second, scene.target.number);

	assert_non_null(opened);
	assert_ptr_equal(opened->qp_context, second);
	assert_int_equal(ibv_close_xrcd(second), EBUSY);
	qp_destroy(&scene.target);
	scene.target.ibv = opened;
	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	scene.box.buffer.rkey++;
	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
	assert_ptr_equal(node_await_event(node_here()).element.qp, opened);
	expect_state(&scene.target, IBV_QPS_ERR);
	assert_int_equal(ibv_destroy_qp(opened), 0);
	assert_null(open_qp(second, scene.target.number));
	assert_int_equal(errno, EINVAL);
}

static void an_opened_target_outlives_the_context_that_made_it(void **state)
{
	struct scene scene = scene_new(false);
	struct ibv_context *context = ibv_open_device(node_here()->context->device);
	struct ibv_xrcd_init_attr file = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = open(FILE_NAME, O_RDONLY),
	};
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = ibv_open_xrcd(context, &file) };
	struct ibv_qp *first = ibv_create_qp_ex(context, &attr);

	assert_non_null(first);
	scene.target.number = first->qp_num;
	scene.target.ibv = open_qp(scene.xrcd, first->qp_num);
	qp_connect(&scene.sender, &scene.target);
	assert_int_equal(ibv_destroy_qp(first), 0);
	assert_int_equal(ibv_close_xrcd(attr.xrcd), 0);
	assert_int_equal(ibv_close_device(context), 0);
	expect_request(&scene, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	assert_int_equal(ibv_destroy_qp(scene.target.ibv), 0);
	close(file.fd);
}

static void a_target_is_in_no_multicast_group(void **state)
{
	struct qp target = target_new(node_here(), expect_open(node_here(), NULL, O_CREAT, 0));
	const union ibv_gid group = { .raw = { 0xff } };

	assert_int_equal(ibv_attach_mcast(target.ibv, &group, 0xc000), EINVAL);
	assert_int_equal(ibv_detach_mcast(target.ibv, &group, 0xc000), EINVAL);
}

static void what_xrc_cannot_do_is_refused(void **state)
{
	if (*state)
		assert_return_code(setenv("RDMUX_CHECK", "1", 1), 0);

	struct scene scene = scene_connect(false);
	struct mailbox box = mailbox_new(&scene, node_here(), NULL);
	struct ibv_qp_init_attr plain = { NULL, box.qp.recv_cq, box.qp.recv_cq, box.qp.srq,
					  .qp_type = IBV_QPT_RC };

	assert_null(open_qp(expect_open(node_here(), FILE_NAME, 0, 0), scene.target.number));
	assert_int_equal(errno, EOPNOTSUPP);
	assert_null(ibv_create_qp(box.pd, &plain));
	assert_int_equal(errno, EINVAL);
	assert_int_equal(try_post(&scene.target, (struct work){ .opcode = IBV_WR_SEND }), EINVAL);
	assert_int_equal(try_post_receive(&scene.target, (struct work){ 0 }), EINVAL);
	assert_int_equal(try_post_receive(&scene.sender, (struct work){ 0 }), EINVAL);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST_BOTH(every_operation_reaches_the_srq_and_its_pd),
		TEST(writes_take_the_direct_path_once_the_srq_has_been_named),
		TEST(any_mix_of_srqs_keeps_the_order_and_each_its_own_bytes),
		TEST_BOTH(a_key_of_another_srqs_pd_is_refused),
		TEST_BOTH(an_srq_of_another_domain_is_refused),
		TEST_BOTH(a_destroyed_srq_takes_its_completions_and_its_number_with_it),
		TEST_BOTH(the_targets_rights_apply),
		TEST_BOTH(a_target_is_silent_to_a_sender_that_is_not_its_own),
		TEST_BOTH(a_receive_that_is_too_small_fails_at_both_ends),
		TEST(a_files_domain_exists_while_any_process_has_it_open),
		TEST_IN_ONE_PROCESS(an_opened_target_outlives_its_first_handle_and_has_its_events),
		TEST_IN_ONE_PROCESS(an_opened_target_outlives_the_context_that_made_it),
		TEST(a_target_is_in_no_multicast_group),
		TEST(what_xrc_cannot_do_is_refused),
		TEST_WITH(what_xrc_cannot_do_is_refused, "under --check", "yes"),
	};

	return run_tests_apart(tests, argv);
}
