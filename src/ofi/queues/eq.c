#include "ofi/queues/eq.h"

#include "core/progress.h"

struct ofi_event {
	struct rdmux_list node;
	uint32_t kind;
	const struct fid *subject;
	struct fi_info *info;
	int error;
	const char *error_text;
	size_t entry_length, length; /* what follows the entry may be cut short */
	uint8_t bytes[];
};

static int add(struct ofi_eq *eq, const struct ofi_event *header, const void *entry,
	       struct rdmux_connection_data data)
{
	struct ofi_event *event = malloc(sizeof(*event) + header->entry_length + data.length);

	if (!event)
		return -FI_ENOMEM;
	*event = *header;
	event->length = event->entry_length + data.length;
	memcpy(event->bytes, entry, event->entry_length);
	if (data.length)
		memcpy(event->bytes + event->entry_length, data.bytes, data.length);
	rdmux_lock(&eq->waitable.lock);
	rdmux_list_append(&eq->events, &event->node);
	rdmux_unlock(&eq->waitable.lock);
	ofi_waitable_notify(&eq->waitable);
	return 0;
}

int ofi_eq_add(struct ofi_eq *eq, uint32_t kind, const struct fi_eq_entry *entry)
{
	struct ofi_event event = { .kind = kind,
				   .subject = entry->fid,
				   .entry_length = sizeof(*entry) };

	return add(eq, &event, entry, OFI_NO_DATA);
}

int ofi_eq_add_connection(struct ofi_eq *eq, uint32_t kind, struct fid *fid, struct fi_info *info,
			  struct rdmux_connection_data data)
{
	struct fi_eq_cm_entry entry = { .fid = fid, .info = info };
	struct ofi_event event = {
		.kind = kind, .subject = fid, .info = info, .entry_length = sizeof(entry)
	};

	return add(eq, &event, &entry, data);
}

int ofi_eq_add_error(struct ofi_eq *eq, const struct fi_eq_entry *entry, int error,
		     const char *text, struct rdmux_connection_data data)
{
	struct ofi_event event = { .subject = entry->fid,
				   .error = error,
				   .error_text = text,
				   .entry_length = sizeof(*entry) };

	return add(eq, &event, entry, data);
}

static struct ofi_event *event_of(struct rdmux_list *node)
{
	return rdmux_container_of(node, struct ofi_event, node);
}

static struct ofi_event *first_event(struct ofi_eq *eq)
{
	return rdmux_list_empty(&eq->events) ? NULL : event_of(eq->events.next);
}

int ofi_eq_bind(struct ofi_eq **eq, struct fid *fid, const char *refusal)
{
	if (*eq || fid->fclass != FI_CLASS_EQ)
		return rdmux_refusal(FI_EINVAL, "%s", refusal);
	*eq = ofi_eq_of(fid);
	(*eq)->waitable.users++;
	return 0;
}

void ofi_eq_unbind(struct ofi_eq *eq, const struct fid *fid)
{
	struct rdmux_list dropped = RDMUX_LIST_INIT(dropped);

	if (!eq)
		return;
	rdmux_lock(&eq->waitable.lock);
	rdmux_list_for_each(node, &eq->events)
		if (event_of(node)->subject == fid) {
			rdmux_list_remove(node);
			rdmux_list_append(&dropped, node);
		}
	rdmux_unlock(&eq->waitable.lock);
	rdmux_list_for_each(node, &dropped) {
		struct ofi_event *event = event_of(node);

		if (event->info)
			fi_close(event->info->handle);
		fi_freeinfo(event->info);
		free(event);
	}
	eq->waitable.users--;
}

static ssize_t take(struct ofi_eq *eq, uint32_t *kind, void *buffer, size_t room, uint64_t flags)
{
	rdmux_guard(&eq->waitable.lock);

	struct ofi_event *event = first_event(eq);

	if (!event)
		return -FI_EAGAIN;
	if (event->error)
		return -FI_EAVAIL;
	if (room < event->entry_length)
		return -FI_ETOOSMALL;

	size_t length = RDMUX_MIN(room, event->length);

	*kind = event->kind;
	memcpy(buffer, event->bytes, length);
	if (!(flags & FI_PEEK)) {
		rdmux_list_remove(&event->node);
		free(event);
	}
	return (ssize_t)length;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t room, int timeout,
			uint64_t flags)
{
	struct ofi_eq *eq = ofi_eq_of(&fid->fid);
	struct ofi_wait wait = ofi_wait_begin(&eq->waitable, timeout);
	ssize_t result;

	rdmux_progress(0);
	do
		result = take(eq, kind, buffer, room, flags);
	while (result == -FI_EAGAIN && ofi_wait_more(&wait));
	ofi_wait_end(&wait);
	return result;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t room,
		       uint64_t flags)
{
	return eq_sread(fid, kind, buffer, room, 0, flags);
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *out, uint64_t flags)
{
	struct ofi_eq *eq = ofi_eq_of(&fid->fid);

	rdmux_guard(&eq->waitable.lock);

	struct ofi_event *event = first_event(eq);

	if (!event || !event->error)
		return -FI_EAGAIN;

	uint8_t *data = event->bytes + event->entry_length;
	size_t length = event->length - event->entry_length;
	bool sized = ofi_has_error_sizes(eq->fabric);

	memcpy(out, event->bytes, event->entry_length);
	out->err = event->error;
	out->prov_errno = event->error;
	if (sized && out->err_data_size && out->err_data) {
		length = RDMUX_MIN(length, out->err_data_size);
		memcpy(out->err_data, data, length);
	} else {
		out->err_data = length ? data : NULL;
	}
	if (sized)
		out->err_data_size = length;
	if (!(flags & FI_PEEK)) {
		rdmux_list_remove(&event->node);
		free(eq->last_error);
		eq->last_error = event;
	}
	return sized ? sizeof(*out) : offsetof(struct fi_eq_err_entry, err_data_size);
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t kind, const void *buffer, size_t length,
			uint64_t flags)
{
	struct ofi_event event = { .kind = kind, .entry_length = length };
	int err = add(ofi_eq_of(&fid->fid), &event, buffer, OFI_NO_DATA);

	return err ? err : (ssize_t)length;
}

static const char *eq_strerror(struct fid_eq *fid, int error, const void *data, char *buffer,
			       size_t length)
{
	struct ofi_eq *eq = ofi_eq_of(&fid->fid);
	const char *text = fi_strerror(error);

	rdmux_guard(&eq->waitable.lock);
	if (eq->last_error && eq->last_error->error == error)
		text = eq->last_error->error_text;
	return ofi_return_text(text, buffer, length);
}

static bool eq_ready(struct ofi_waitable *waitable)
{
	return first_event(rdmux_container_of(waitable, struct ofi_eq, waitable));
}

static int eq_close(struct fid *fid)
{
	struct ofi_eq *eq = ofi_eq_of(fid);

	if (eq->waitable.users)
		return rdmux_refusal(FI_EBUSY, "fi_close: the EQ is still in use by the objects "
					       "that are bound to it; close them first");
	ofi_waitable_destroy(&eq->waitable);
	rdmux_list_for_each(node, &eq->events)
		free(event_of(node));
	free(eq->last_error);
	eq->fabric->users--;
	free(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = OFI_FID_OPS(eq_close, ofi_no_bind, ofi_waitable_control);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(eq_ops),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int ofi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq_out,
		void *context)
{
	struct ofi_eq *eq = calloc(1, sizeof(*eq));

	if (!eq)
		return -FI_ENOMEM;
	rdmux_list_init(&eq->events);

	int err = ofi_waitable_init(&eq->waitable, eq_ready, attr->wait_obj, attr->wait_set);

	if (err) {
		free(eq);
		return err;
	}
	ofi_fid_init(&eq->fid.fid, FI_CLASS_EQ, &eq_fid_ops, context);
	eq->fid.ops = &eq_ops;
	eq->fabric = ofi_fabric_of(fabric);
	eq->fabric->users++;
	*eq_out = &eq->fid;
	return 0;
}
