#include "ofi/domain/av.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/mman.h>

#include "ofi/queues/eq.h"

/* Address space is reserved for this many entries, or for as many as the program expects. */
#define CAPACITY_MIN (UINT64_C(1) << 20)
#define CAPACITY_MAX (UINT64_C(1) << 28)
#define CONTEXT_BITS_MAX 32

static size_t memory_size(uint64_t capacity)
{
	return sizeof(struct ofi_av_memory) +
	       capacity * (sizeof(struct ofi_av_entry) + sizeof(fi_addr_t));
}

static fi_addr_t *address_map(const struct ofi_av *av)
{
	return (fi_addr_t *)&av->memory->entries[av->capacity];
}

fi_addr_t ofi_av_search(const struct ofi_av *av, uint64_t key, struct ofi_av_hint *hint)
{
	uint64_t insertions = av->memory->insertions, end = av->memory->end;

	if (hint->address == FI_ADDR_NOTAVAIL && hint->insertions == insertions)
		return FI_ADDR_NOTAVAIL;
	*hint = (struct ofi_av_hint){ FI_ADDR_NOTAVAIL, insertions };
	for (fi_addr_t address = 0; address < end; address++)
		if (ofi_av_key(av, address) == key)
			return hint->address = address;
	return FI_ADDR_NOTAVAIL;
}

/* Takes the lowest free index, as fi_av(3) promises of a table. Returns a positive error. */
static int store(struct ofi_av *av, const struct ofi_name *name, fi_addr_t *address)
{
	struct ofi_av_memory *memory = av->memory;
	uint64_t first_free = memory->first_free, index = first_free;

	while (index < av->capacity && atomic_exchange(&memory->entries[index].taken, true))
		index++;
	if (index >= av->capacity)
		return FI_ENOSPC;
	atomic_compare_exchange_strong(&memory->first_free, &first_free, index + 1);
	for (uint64_t end = memory->end; end <= index;)
		if (atomic_compare_exchange_weak(&memory->end, &end, index + 1))
			break;
	if (av->share)
		address_map(av)[index] = index;
	memory->entries[index].name = *name;
	memory->entries[index].key = ofi_name_key(name);
	memory->insertions++;
	*address = index;
	return 0;
}

/* One call that inserts, whose results go to arrays or to the event queue. */
struct insertion {
	struct ofi_av *av;
	fi_addr_t *addresses;
	uint64_t flags;
	void *context;
	size_t tried, stored;
};

static int insertion_check(const struct insertion *insertion)
{
	const struct ofi_av *av = insertion->av;

	if (insertion->flags & ~(FI_MORE | FI_SYNC_ERR))
		return rdmux_refusal(FI_EBADFLAGS,
				     "fi_av_insert: the only flags are FI_MORE and FI_SYNC_ERR");
	if (av->flags & FI_READ)
		return rdmux_refusal(FI_EACCES, "fi_av_insert: the address vector was opened with "
						"FI_READ, so it cannot be changed");
	return av->flags & FI_EVENT && !av->eq
		       ? rdmux_refusal(FI_ENOEQ, "fi_av_insert: with FI_EVENT the address vector "
						 "needs an EQ; call fi_av_bind first")
		       : 0;
}

/* @name is NULL if the address could not be understood. */
static void insertion_add(struct insertion *insertion, const struct ofi_name *name)
{
	struct ofi_av *av = insertion->av;
	fi_addr_t address = FI_ADDR_NOTAVAIL;
	int error = name && name->port ? store(av, name, &address) : FI_EADDRNOTAVAIL;
	size_t index = insertion->tried++;

	insertion->stored += !error;
	if (insertion->addresses)
		insertion->addresses[index] = address;
	if (av->flags & FI_EVENT && error)
		ofi_eq_add_error(av->eq,
				 &(struct fi_eq_entry){ &av->fid.fid, insertion->context, index },
				 error,
				 error == FI_ENOSPC ? "the address vector is full"
						    : "not an IP address with a port",
				 OFI_NO_DATA);
	else if (!(av->flags & FI_EVENT) && insertion->flags & FI_SYNC_ERR)
		((int *)insertion->context)[index] = error;
}

static int insertion_finish(const struct insertion *insertion)
{
	struct ofi_av *av = insertion->av;
	struct fi_eq_entry event = { &av->fid.fid, insertion->context, insertion->stored };

	return av->flags & FI_EVENT ? ofi_eq_add(av->eq, FI_AV_COMPLETE, &event)
				    : (int)insertion->stored;
}

static int av_insert(struct fid_av *fid, const void *names, size_t count, fi_addr_t *addresses,
		     uint64_t flags, void *context)
{
	struct insertion insertion = { ofi_av_of(&fid->fid), addresses, flags, .context = context };
	size_t size = insertion.av->domain->address_format == FI_SOCKADDR_IN6
			      ? sizeof(struct sockaddr_in6)
			      : sizeof(struct sockaddr_in);
	int err = insertion_check(&insertion);

	if (err)
		return err;
	for (size_t i = 0; i < count; i++) {
		struct ofi_name name;
		bool valid = ofi_name_read(&name, (const uint8_t *)names + i * size, size);

		insertion_add(&insertion, valid ? &name : NULL);
	}
	return insertion_finish(&insertion);
}

/* The node @step after @first: the next IP address, or the name with the next number at its end. */
static bool step_node(const char *first, size_t step, char node[NI_MAXHOST])
{
	struct in_addr ipv4;
	int stem = (int)strnlen(first, NI_MAXHOST), length = stem;

	if (inet_pton(AF_INET, first, &ipv4) == 1) {
		ipv4.s_addr = htonl(ntohl(ipv4.s_addr) + (uint32_t)step);
		return inet_ntop(AF_INET, &ipv4, node, NI_MAXHOST);
	}
	while (stem && isdigit((unsigned char)first[stem - 1]))
		stem--;
	return stem < length && snprintf(node, NI_MAXHOST, "%.*s%0*lu", stem, first, length - stem,
					 strtoul(first + stem, NULL, 10) + step) < NI_MAXHOST;
}

static int av_insert_range(struct fid_av *fid, const char *first_node, size_t nodes,
			   const char *service, size_t ports, fi_addr_t *addresses, uint64_t flags,
			   void *context)
{
	struct insertion insertion = { ofi_av_of(&fid->fid), addresses, flags, .context = context };
	int err = insertion_check(&insertion);

	if (err)
		return err;
	if (!first_node && nodes > 1)
		return rdmux_refusal(FI_EINVAL,
				     "fi_av_insertsym: several nodes need the name of the first");
	for (size_t i = 0; i < nodes; i++) {
		char node[NI_MAXHOST];
		struct ofi_name name = { 0 };
		bool valid = (!i || step_node(first_node, i, node)) &&
			     !ofi_name_resolve(&name, i ? node : first_node, service,
					       insertion.av->domain->address_format, 0);

		for (size_t j = 0; j < ports; j++, name.port++) {
			valid = valid && name.port;
			insertion_add(&insertion, valid ? &name : NULL);
		}
	}
	return insertion_finish(&insertion);
}

static int av_insert_service(struct fid_av *fid, const char *node, const char *service,
			     fi_addr_t *address, uint64_t flags, void *context)
{
	return av_insert_range(fid, node, 1, service, 1, address, flags, context);
}

static int av_remove(struct fid_av *fid, fi_addr_t *addresses, size_t count, uint64_t flags)
{
	struct ofi_av *av = ofi_av_of(&fid->fid);
	struct ofi_av_memory *memory = av->memory;
	int err = 0;

	if (av->flags & FI_READ)
		return rdmux_refusal(FI_EACCES, "fi_av_remove: the address vector was opened with "
						"FI_READ, so it cannot be changed");
	for (size_t i = 0; i < count; i++) {
		uint64_t index = addresses[i] & av->index_mask;

		if (index >= av->capacity || !atomic_exchange(&memory->entries[index].key, 0)) {
			err = rdmux_refusal(FI_EINVAL,
					    "fi_av_remove: the address %#jx is not in the vector",
					    (uintmax_t)addresses[i]);
			continue;
		}
		memory->entries[index].taken = false;
		for (uint64_t first = memory->first_free; first > index;)
			if (atomic_compare_exchange_weak(&memory->first_free, &first, index))
				break;
	}
	return err;
}

static int av_lookup(struct fid_av *fid, fi_addr_t address, void *name, size_t *length)
{
	struct ofi_av *av = ofi_av_of(&fid->fid);

	if (!ofi_av_key(av, address))
		return rdmux_quiet_refusal(FI_EINVAL,
					   "fi_av_lookup: the address %#jx is not in the vector",
					   (uintmax_t)address);
	/* Unlike fi_getname, this call succeeds with a buffer that is too short. */
	ofi_name_write(ofi_av_name(av, address), av->domain->address_format, name, length);
	return 0;
}

static const char *av_text(struct fid_av *fid, const void *address, char *buffer, size_t *length)
{
	char text[OFI_NAME_TEXT] = "(not an IP address)";
	struct ofi_name name;

	if (ofi_name_read(&name, address, SIZE_MAX))
		ofi_name_text(&name, text);
	*length = (size_t)snprintf(buffer, buffer ? *length : 0, "%s", text) + 1;
	return buffer;
}

static int av_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return ofi_eq_bind(&ofi_av_of(fid)->eq, other,
			   "fi_av_bind: an address vector takes one EQ and nothing else");
}

static int av_close(struct fid *fid)
{
	struct ofi_av *av = ofi_av_of(fid);

	if (av->users)
		return rdmux_refusal(FI_EBUSY, "fi_close: the address vector is still in use by "
					       "endpoints; close them first");
	ofi_eq_unbind(av->eq, fid);
	if (av->share)
		ofi_av_share_close(av->share);
	munmap(av->memory, memory_size(av->capacity));
	av->domain->users--;
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = OFI_FID_OPS(av_close, av_bind, ofi_no_control);

static struct fi_ops_av av_ops = {
	.size = sizeof(av_ops),
	.insert = av_insert,
	.insertsvc = av_insert_service,
	.insertsym = av_insert_range,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_text,
};

static int map_memory(struct ofi_av *av, struct fi_av_attr *attr)
{
	int fd = -1, flags = MAP_PRIVATE | MAP_ANONYMOUS;
	bool writable = !(av->flags & FI_READ);

	av->capacity = RDMUX_MAX(attr->count, CAPACITY_MIN);
	if (attr->name) {
		size_t size = memory_size(av->capacity);

		fd = ofi_av_share_open(attr->name, writable, &size, &av->share);
		if (fd < 0)
			return fd;
		av->capacity = (size - memory_size(0)) / (memory_size(1) - memory_size(0));
		flags = MAP_SHARED;
	}
	av->memory = mmap(NULL, memory_size(av->capacity), PROT_READ | (writable ? PROT_WRITE : 0),
			  flags | MAP_NORESERVE, fd, 0);
	if (av->memory == MAP_FAILED) {
		if (av->share)
			ofi_av_share_close(av->share);
		return -FI_ENOMEM;
	}
	if (attr->name)
		attr->map_addr = address_map(av);
	return 0;
}

int ofi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av_out,
		void *context)
{
	if (attr->flags & ~(FI_EVENT | FI_READ | FI_SYMMETRIC))
		return rdmux_quiet_refusal(
			FI_EBADFLAGS,
			"fi_av_open: the only flags are FI_EVENT, FI_READ and FI_SYMMETRIC");
	if (attr->type > FI_AV_TABLE || attr->count > CAPACITY_MAX ||
	    (unsigned)attr->rx_ctx_bits > CONTEXT_BITS_MAX ||
	    (attr->flags & FI_READ && !attr->name))
		return rdmux_refusal(FI_EINVAL, "fi_av_open: the type is unknown, rx_ctx_bits is "
						"too large, or FI_READ is given without a name");

	struct ofi_av *av = calloc(1, sizeof(*av));

	if (!av)
		return -FI_ENOMEM;
	av->context_bits = (unsigned)attr->rx_ctx_bits;
	av->index_mask = UINT64_MAX >> av->context_bits;
	av->flags = attr->flags;
	av->domain = ofi_domain_of(&domain->fid);

	int err = map_memory(av, attr);

	if (err) {
		free(av);
		return err;
	}
	ofi_fid_init(&av->fid.fid, FI_CLASS_AV, &av_fid_ops, context);
	av->fid.ops = &av_ops;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->domain->users++;
	*av_out = &av->fid;
	return 0;
}
