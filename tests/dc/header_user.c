/* Built as C and as C++ with nothing but pkg-config's flags. Exits with 0 if it made a DCI. */
#include <assert.h>
#include <infiniband/verbs.h>
/* These include the one above, and must get on with it. */
#include <infiniband/mlx5dv.h>
#include <rdma/rdma_verbs.h>

#if defined(__x86_64__) && defined(__LP64__)
static_assert(sizeof(struct ibv_exp_dct) == 136 && sizeof(struct ibv_exp_dct_init_attr) == 72 &&
		      sizeof(struct ibv_exp_dct_attr) == 72 &&
		      sizeof(struct ibv_exp_qp_attr) == 168 &&
		      sizeof(struct ibv_exp_qp_init_attr) == 152 &&
		      sizeof(struct ibv_exp_wc) == 104 && sizeof(struct ibv_exp_send_wr) == 288 &&
		      sizeof(struct ibv_exp_device_attr) == 600,
	      "the sizes are those of MLNX_OFED 4.6");
static_assert(offsetof(struct ibv_exp_send_wr, dc) == 128 &&
		      offsetof(struct ibv_exp_send_wr, exp_send_flags) == 200 &&
		      offsetof(struct ibv_exp_device_attr, max_dct) == 376 &&
		      offsetof(struct ibv_exp_device_attr, ooo_caps) == 504,
	      "so are the offsets");
#endif
static_assert(sizeof(struct ibv_async_event) == sizeof(struct rdmux_system_async_event) &&
		      IBV_EVENT_CQ_ERR == 0 && IBV_EVENT_WQ_FATAL == 19 &&
		      IBV_EXP_EVENT_DCT_REQ_ERR == 34,
	      "the system's events are as they were");
static_assert(sizeof(enum ibv_exp_qp_attr_mask) == 8, "a mask holds IBV_EXP_QP_DC_KEY");

static struct ibv_exp_dct *target_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EXP_EVENT_DCT_KEY_VIOLATION:
		return event->element.dct;
	default:
		return NULL;
	}
}

int main(void)
{
	static struct ibv_exp_qp_init_attr init;
	static struct ibv_async_event event;
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);

	init.pd = ibv_alloc_pd(context);
	init.send_cq = init.recv_cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	init.qp_type = IBV_EXP_QPT_DC_INI;
	init.comp_mask = IBV_EXP_QP_INIT_ATTR_PD;
	event.event_type = IBV_EVENT_PORT_ACTIVE;
	ibv_ack_async_event(&event);
	return ibv_exp_create_qp(context, &init) && !target_of(&event) ? EXIT_SUCCESS
								       : EXIT_FAILURE;
}
