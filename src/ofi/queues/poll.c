/* poll.c: poll sets. */

#include "core/progress.h"
#include "ofi/queues/wait.h"

struct poll_set {
	struct fid_poll fid;
	struct ofi_domain *domain;
	struct rdmux_lock lock; /* taken before the members' */
	struct fid **members;
	size_t count;
	size_t next; /* members take turns to be first, so that a short array starves none */
};

static struct poll_set *set_of(struct fid *fid)
{
	return rdmux_container_of(fid, struct poll_set, fid.fid);
}

static int set_poll(struct fid_poll *fid, void **contexts, int room)
{
	struct poll_set *set = set_of(&fid->fid);
	int found = 0;

	rdmux_progress(0);
	rdmux_guard(&set->lock);
	for (size_t i = 0; i < set->count && found < room; i++) {
		struct fid *member = set->members[set->next++ % set->count];

		if (ofi_waitable_ready(ofi_waitable_of(member)))
			contexts[found++] = member->context;
	}
	return found;
}

static int set_add(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	struct poll_set *set = set_of(&fid->fid);
	struct ofi_waitable *waitable = ofi_waitable_of(member);

	if (!waitable)
		return rdmux_refusal(FI_EINVAL,
				     "fi_poll_add: the object is not a queue or a counter");
	rdmux_guard(&set->lock);

	struct fid **members = reallocarray(set->members, set->count + 1, sizeof(*members));

	if (!members)
		return -FI_ENOMEM;
	set->members = members;
	members[set->count++] = member;
	waitable->users++;
	return 0;
}

static int set_remove(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	struct poll_set *set = set_of(&fid->fid);

	rdmux_guard(&set->lock);
	for (size_t i = 0; i < set->count; i++)
		if (set->members[i] == member) {
			set->members[i] = set->members[--set->count];
			ofi_waitable_of(member)->users--;
			return 0;
		}
	return -FI_EINVAL;
}

static int set_close(struct fid *fid)
{
	struct poll_set *set = set_of(fid);

	for (size_t i = 0; i < set->count; i++)
		ofi_waitable_of(set->members[i])->users--;
	set->domain->users--;
	free(set->members);
	free(set);
	return 0;
}

static struct fi_ops set_fid_ops = OFI_FID_OPS(set_close, ofi_no_bind, ofi_no_control);

static struct fi_ops_poll set_ops = {
	.size = sizeof(set_ops),
	.poll = set_poll,
	.poll_add = set_add,
	.poll_del = set_remove,
};

int ofi_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		      struct fid_poll **set_out)
{
	struct poll_set *set = calloc(1, sizeof(*set));

	if (!set)
		return -FI_ENOMEM;
	ofi_fid_init(&set->fid.fid, FI_CLASS_POLL, &set_fid_ops, NULL);
	set->fid.ops = &set_ops;
	set->domain = ofi_domain_of(&domain->fid);
	set->domain->users++;
	*set_out = &set->fid;
	return 0;
}
