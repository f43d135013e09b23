#include "ofi/queues/counter.h"

#include "core/progress.h"

static uint64_t total_of(const struct ofi_counter *counter)
{
	return counter->value + counter->errors;
}

static int changed(struct ofi_counter *counter)
{
	if (total_of(counter) >= counter->next_threshold)
		rdmux_task_defer(&counter->task);
	ofi_waitable_notify(&counter->waitable);
	return 0;
}

void ofi_counter_count(struct ofi_counter *counter, bool success)
{
	atomic_fetch_add(success ? &counter->value : &counter->errors, 1);
	changed(counter);
}

static struct ofi_trigger *trigger_of(struct rdmux_list *node)
{
	return rdmux_container_of(node, struct ofi_trigger, node);
}

static void fire_triggers(struct rdmux_task *task)
{
	struct ofi_counter *counter = rdmux_container_of(task, struct ofi_counter, task);

	while (!rdmux_list_empty(&counter->triggers)) {
		struct ofi_trigger *first = trigger_of(counter->triggers.next);

		/* Set before the total is read, so that a change in between runs us again. */
		counter->next_threshold = first->threshold;
		if (total_of(counter) < first->threshold)
			return;
		rdmux_list_remove(&first->node);
		first->fire(first);
	}
	counter->next_threshold = UINT64_MAX;
}

void ofi_counter_add_trigger(struct ofi_counter *counter, struct ofi_trigger *trigger)
{
	struct rdmux_list *position = &counter->triggers;

	while (position->prev != &counter->triggers &&
	       trigger_of(position->prev)->threshold > trigger->threshold)
		position = position->prev;
	rdmux_list_append(position, &trigger->node);
	fire_triggers(&counter->task);
}

static struct ofi_counter *look_at(struct fid_cntr *fid)
{
	struct ofi_counter *counter = ofi_counter_of(&fid->fid);

	rdmux_progress(0);
	rdmux_store(&counter->seen, total_of(counter));
	return counter;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
	return look_at(fid)->value;
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
	return look_at(fid)->errors;
}

static int counter_add(struct fid_cntr *fid, uint64_t value)
{
	ofi_counter_of(&fid->fid)->value += value;
	return changed(ofi_counter_of(&fid->fid));
}

static int counter_adderr(struct fid_cntr *fid, uint64_t value)
{
	ofi_counter_of(&fid->fid)->errors += value;
	return changed(ofi_counter_of(&fid->fid));
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
	ofi_counter_of(&fid->fid)->value = value;
	return changed(ofi_counter_of(&fid->fid));
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
	ofi_counter_of(&fid->fid)->errors = value;
	return changed(ofi_counter_of(&fid->fid));
}

static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct ofi_counter *counter = ofi_counter_of(&fid->fid);
	uint64_t errors = counter->errors;
	struct ofi_wait wait = ofi_wait_begin(&counter->waitable, timeout);

	if (counter->value < threshold)
		rdmux_progress(0);
	while (counter->value < threshold && counter->errors == errors && ofi_wait_more(&wait))
		wait.interrupted = false;
	ofi_wait_end(&wait);
	if (counter->value >= threshold)
		return 0;
	return counter->errors == errors ? -FI_ETIMEDOUT : -FI_EAVAIL;
}

/* Each change is reported once. */
static bool counter_ready(struct ofi_waitable *waitable)
{
	struct ofi_counter *counter = rdmux_container_of(waitable, struct ofi_counter, waitable);
	uint64_t total = total_of(counter);

	return atomic_exchange(&counter->seen, total) != total;
}

static int counter_close(struct fid *fid)
{
	struct ofi_counter *counter = ofi_counter_of(fid);

	rdmux_engine_guard();
	if (counter->waitable.users || !rdmux_list_empty(&counter->triggers))
		return rdmux_refusal(FI_EBUSY,
				     "fi_close: the counter is still in use by endpoints, MRs, "
				     "sets or triggered requests; close them first");
	rdmux_task_cancel(&counter->task);
	ofi_waitable_destroy(&counter->waitable);
	counter->domain->users--;
	free(counter);
	return 0;
}

static struct fi_ops counter_fid_ops =
	OFI_FID_OPS(counter_close, ofi_no_bind, ofi_waitable_control);

static struct fi_ops_cntr counter_ops = {
	.size = sizeof(counter_ops),
	.read = counter_read,
	.readerr = counter_readerr,
	.add = counter_add,
	.set = counter_set,
	.wait = counter_wait,
	.adderr = counter_adderr,
	.seterr = counter_seterr,
};

int ofi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		     struct fid_cntr **counter_out, void *context)
{
	if (attr->events != FI_CNTR_EVENTS_COMP || attr->flags)
		return rdmux_refusal(
			FI_EINVAL, "fi_cntr_open: events must be FI_CNTR_EVENTS_COMP, and flags 0");

	struct ofi_counter *counter = calloc(1, sizeof(*counter));
	int err = counter ? ofi_waitable_init(&counter->waitable, counter_ready, attr->wait_obj,
					      attr->wait_set)
			  : -FI_ENOMEM;

	if (err) {
		free(counter);
		return err;
	}
	ofi_fid_init(&counter->fid.fid, FI_CLASS_CNTR, &counter_fid_ops, context);
	counter->fid.ops = &counter_ops;
	counter->next_threshold = UINT64_MAX;
	rdmux_list_init(&counter->triggers);
	rdmux_task_init(&counter->task, fire_triggers);
	counter->domain = ofi_domain_of(&domain->fid);
	counter->domain->users++;
	*counter_out = &counter->fid;
	return 0;
}
