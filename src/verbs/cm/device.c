/* device.c: the one context that all ids share. It stays open for the life of the process. */
#include "verbs/cm/id.h"

#include <fcntl.h>
#include <stdlib.h>

#include "debug/check.h"
#include "init/start.h"
#include "runtime/engine.h"
#include "util/lock.h"
#include "verbs/base/port.h"

static struct rdmux_lock opening;

/* These are not the program's to destroy, so --leaks is told to forget them. */
static struct {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_xrcd *xrcd;
} device;

static int open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	if (!list)
		return -errno;

	struct ibv_context *context = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	if (!context)
		return -ENODEV;
	device.pd = ibv_alloc_pd(context);
	if (!device.pd) {
		ibv_close_device(context);
		return -ENOMEM;
	}
	device.context = context;
	rdmux_object_gone(context);
	rdmux_object_gone(device.pd);
	return 0;
}

int rdmux_cm_device_open(void)
{
	int error = rdmux_engine_start();

	rdmux_guard(&opening);
	return error || device.context ? error : open_device();
}

void rdmux_cm_device_assign(struct rdmux_cm_id *id)
{
	struct rdma_ib_addr *address = &id->id.route.addr.addr.ibaddr;

	if (id->id.verbs)
		return;
	id->id.verbs = device.context;
	id->id.pd = device.pd;
	id->id.port_num = RDMUX_PORT;
	memcpy(&address->sgid, &rdmux_engine_identity()->address.host, sizeof(address->sgid));
	address->pkey = htobe16(RDMUX_PKEY);
}

struct ibv_xrcd *rdmux_cm_device_xrcd(void)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};

	rdmux_guard(&opening);
	if (!device.xrcd) {
		device.xrcd = ibv_open_xrcd(device.context, &attr);
		rdmux_object_gone(device.xrcd);
	}
	return device.xrcd;
}

RDMUX_API struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct ibv_context **list = NULL;

	if (rdmux_as_minus_one(rdmux_cm_device_open()) == 0)
		list = calloc(2, sizeof(*list));
	if (list)
		list[0] = device.context;
	if (num_devices)
		*num_devices = list ? 1 : 0;
	return list;
}

RDMUX_API void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
