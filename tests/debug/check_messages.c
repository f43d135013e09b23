/* check_messages.c: in all three interfaces, the lines for refusals, --verbose and --leaks. */
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "debug/mistakes.h"
#include "ofi/fixture.h"

#include <scif.h>

/* Its exit status is the program's own. */
static void run_program(void (*program)(bool tidy), bool tidy)
{
	int status;

	fflush(NULL);

	pid_t child = fork();

	if (!child) {
		program(tidy);
		exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void expect_list(void (*program)(bool tidy), unsigned entries)
{
	enable("RDMUX_LEAKS");
	run_program(program, true);
	assert_int_equal(count_explanations(""), 0);
	run_program(program, false);
	assert_int_equal(count_explanations("left at exit: "), entries);
}

static void use_verbs(bool tidy)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);
	static struct rdma_cm_id *id;
	static struct ibv_pd *pds[3];
	volatile size_t count = COUNT(pds); /* or the loop would become three places */

	OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	for (size_t i = 0; i < count; i++)
		pds[i] = ibv_alloc_pd(contexts[0]);
	rdma_free_devices(contexts);
	if (!tidy)
		return;
	for (size_t i = 0; i < count; i++)
		OK(ibv_dealloc_pd(pds[i]));
	OK(rdma_destroy_id(id));
}

static void verbs_objects_are_listed_by_place(void **state)
{
	expect_list(use_verbs, 3);
	expect_explanation("left at exit: a PD, and 2 more like it");
	expect_explanation("left at exit: an rdma_cm id");
	expect_explanation("use_verbs");
}

static void use_rare_verbs(bool tidy)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);
	struct ibv_xrcd_init_attr no_file = { IBV_XRCD_INIT_ATTR_RESERVED - 1, -1, O_CREAT };
	static struct ibv_xrcd *xrcd;
	static struct ibv_dm *dm;
	static struct ibv_td *td;

	xrcd = ibv_open_xrcd(contexts[0], &no_file);
	dm = ibv_alloc_dm(contexts[0], &(struct ibv_alloc_dm_attr){ .length = 64 });
	td = ibv_alloc_td(contexts[0], &(struct ibv_td_init_attr){ 0 });
	rdma_free_devices(contexts);
	if (!tidy)
		return;
	OK(ibv_close_xrcd(xrcd));
	OK(ibv_free_dm(dm));
	OK(ibv_dealloc_td(td));
}

static void domains_and_device_memory_are_listed(void **state)
{
	expect_list(use_rare_verbs, 3);
	expect_explanation("left at exit: an XRC domain");
	expect_explanation("left at exit: device memory");
	expect_explanation("left at exit: a thread domain");
}

static void use_libfabric(bool tidy)
{
	static struct side side;

	side_open(&side, FI_EP_RDM, FI_MSG);
	if (tidy)
		side_close(&side);
}

static void libfabric_objects_are_listed(void **state)
{
	expect_list(use_libfabric, 7);
	expect_explanation("left at exit: an endpoint");
	expect_explanation("fi_domain was called from:");
}

static void fail_to_open_objects(bool unused)
{
	struct fi_av_attr missing = { .name = "missing", .flags = FI_READ };
	struct side side;
	struct fid_av *av;
	struct fid_ep *endpoint;
	struct fid_pep *passive;

	side_open(&side, FI_EP_MSG, FI_MSG);
	*(struct sockaddr_in *)side.info->src_addr = name_of(&side.ep->fid);
	assert_int_equal(fi_endpoint(side.domain, side.info, &endpoint, NULL), -FI_EADDRINUSE);
	assert_int_equal(fi_passive_ep(side.fabric, side.info, &passive, NULL), -FI_EADDRINUSE);
	assert_int_equal(fi_av_open(side.domain, &missing, &av, NULL), -FI_ENOENT);
	side_close(&side);
}

static void what_could_not_be_opened_is_not_listed(void **state)
{
	enable("RDMUX_LEAKS");
	run_program(fail_to_open_objects, true);
	assert_int_equal(count_explanations("left at exit: "), 0);
}

static void use_scif(bool tidy)
{
	scif_epd_t endpoint = scif_open();

	if (tidy)
		OK(scif_close(endpoint));
}

static void scif_endpoints_are_listed(void **state)
{
	expect_list(use_scif, 1);
	expect_explanation("left at exit: a SCIF endpoint");
}

static void nothing_is_listed_unasked(void **state)
{
	enable("RDMUX_CHECK");
	run_program(use_verbs, false);
	assert_int_equal(count_explanations(""), 0);
}

static void mistakes_are_explained_in_libfabric_and_scif(void **state)
{
	static uint8_t bytes[2048];
	scif_epd_t endpoint = scif_open();
	struct side side;

	side_open(&side, FI_EP_RDM, FI_MSG);
	assert_int_equal(fi_inject(side.ep, bytes, sizeof(bytes), 0), -FI_EMSGSIZE);
	expect_explanation("a request has 2048 bytes, but inject_size is 1024");
	assert_int_equal(fi_close(&side.tx->fid), -FI_EBUSY);
	expect_explanation("fi_close: the CQ is still in use");
	assert_int_equal(scif_listen(endpoint, 1), -1);
	expect_explanation("call scif_bind first");
	assert_int_equal(scif_writeto(endpoint, 0, 1, 0, 0), -1);
	expect_explanation("is not connected");
	assert_int_equal(count_explanations(""), 4);
	side_close(&side);
	OK(scif_close(endpoint));
}

static void probe(bool unused)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);
	struct scif_portID nobody = { .node = 0, .port = 2000 };
	scif_epd_t endpoint = scif_open();
	union ibv_gid gid;

	assert_int_not_equal(ibv_query_gid(contexts[0], 1, 99, &gid), 0);
	assert_int_equal(scif_connect(endpoint, &nobody), -1);
	rdma_free_devices(contexts);
}

static void probes_are_explained_only_on_request(void **state)
{
	run_program(probe, true);
	assert_int_equal(count_explanations(""), 0);
	enable("RDMUX_VERBOSE");
	run_program(probe, true);
	expect_explanation("there is no GID or P_Key 99");
	expect_explanation("nobody listens on port 2000");
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(verbs_objects_are_listed_by_place),
		TEST(domains_and_device_memory_are_listed),
		TEST(libfabric_objects_are_listed),
		TEST(what_could_not_be_opened_is_not_listed),
		TEST(scif_endpoints_are_listed),
		TEST(nothing_is_listed_unasked),
		TEST(mistakes_are_explained_in_libfabric_and_scif),
		TEST(probes_are_explained_only_on_request),
	};

	return run_tests_apart(tests, argv);
}
