/* object.c: what all the provider's objects share. */
#include <stdio.h>

#include "debug/check.h"
#include "init/start.h"
#include "ofi/base/provider.h"
#include "util/settings.h"

int ofi_no_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return -FI_ENOSYS;
}

int ofi_no_control(struct fid *fid, int command, void *argument)
{
	return -FI_ENOSYS;
}

int ofi_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	return -FI_ENOSYS;
}

const char *ofi_return_text(const char *text, char *buffer, size_t length)
{
	if (!buffer || !length)
		return text;
	snprintf(buffer, length, "%s", text);
	return buffer;
}

int ofi_target_open(struct rdmux_endpoint *target, const struct rdmux_endpoint_ops *ops,
		    uint32_t domain, uint8_t rights)
{
	const struct rdmux_qpc open = {
		.domain = domain,
		.state = RDMUX_QPC_OPEN,
		.service = RDMUX_SERVICE_LIBFABRIC,
		.rights = rights,
		.read_depth = UINT8_MAX,
	};
	int err = rdmux_engine_start();

	if (err)
		return err;
	rdmux_engine_guard();
	err = rdmux_endpoint_open(target, ops, RDMUX_ENDPOINT_ANY);
	if (!err)
		rdmux_endpoint_set_qpc(target, &open);
	return err;
}

/* For --leaks: an object's operations, with a close that tells the list. */
struct listed_ops {
	struct fi_ops ops;
	const struct fi_ops *plain;
};

static int close_listed(struct fid *fid)
{
	struct listed_ops *listed = rdmux_container_of(fid->ops, struct listed_ops, ops);
	int err = listed->plain->close(fid);

	if (!err) {
		rdmux_object_gone(listed);
		free(listed);
	}
	return err;
}

void ofi_fid_init(struct fid *fid, size_t class, struct fi_ops *ops, void *context)
{
	static const struct {
		const char *kind, *call;
	} classes[] = {
		[FI_CLASS_FABRIC] = { "a fabric", "fi_fabric" },
		[FI_CLASS_DOMAIN] = { "a domain", "fi_domain" },
		[FI_CLASS_EP] = { "an endpoint", "fi_endpoint" },
		[FI_CLASS_SEP] = { "a scalable endpoint", "fi_scalable_ep" },
		[FI_CLASS_SRX_CTX] = { "a shared receive context", "fi_srx_context" },
		[FI_CLASS_STX_CTX] = { "a shared transmit context", "fi_stx_context" },
		[FI_CLASS_PEP] = { "a passive endpoint", "fi_passive_ep" },
		[FI_CLASS_AV] = { "an address vector", "fi_av_open" },
		[FI_CLASS_MR] = { "an MR", "fi_mr_reg" },
		[FI_CLASS_EQ] = { "an EQ", "fi_eq_open" },
		[FI_CLASS_CQ] = { "a CQ", "fi_cq_open" },
		[FI_CLASS_CNTR] = { "a counter", "fi_cntr_open" },
		[FI_CLASS_WAIT] = { "a wait set", "fi_wait_open" },
		[FI_CLASS_POLL] = { "a poll set", "fi_poll_open" },
	};
	const struct rdmux_settings *settings = rdmux_settings();

	*fid = (struct fid){ .fclass = class, .context = context, .ops = ops };
	if (!settings || !settings->leaks || class >= RDMUX_COUNT(classes) || !classes[class].kind)
		return;

	struct listed_ops *listed = malloc(sizeof(*listed));

	if (!listed)
		return;
	*listed = (struct listed_ops){ *ops, ops };
	listed->ops.close = close_listed;
	fid->ops = &listed->ops;
	rdmux_object_made(listed, classes[class].kind, classes[class].call);
}
