#include "mem/table.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/descriptor.h"
#include "util/segment.h"

/* The sequence numbers come first: their size is a multiple of any page size. */
#define TABLE_OFFSET sizeof(struct rdmux_psns)

_Static_assert(sizeof(struct rdmux_qpc) % sizeof(uint64_t) == 0, "a QPC is whole words");
_Static_assert(sizeof(struct rdmux_entry) % sizeof(uint64_t) == 0, "an entry is whole words");

struct rdmux_table_view rdmux_own_table;
static int own_fd = -1;

void rdmux_table_unmap(struct rdmux_table_view *view)
{
	if (view->table)
		munmap(view->table, sizeof(*view->table));
	if (view->psns)
		munmap(view->psns, sizeof(*view->psns));
	*view = (struct rdmux_table_view){ 0 };
}

int rdmux_table_map(int fd, struct rdmux_table_view *view)
{
	bool own = view == &rdmux_own_table;

	view->psns = rdmux_segment_map(fd, 0, sizeof(*view->psns), true);
	if (view->psns)
		view->table = rdmux_segment_map(fd, TABLE_OFFSET, sizeof(*view->table), own);
	if (view->table)
		return 0;

	int err = -errno;

	rdmux_table_unmap(view);
	return err;
}

int rdmux_table_create(const uint64_t *generation)
{
	own_fd = rdmux_segment_create("rdmux-table", TABLE_OFFSET + sizeof(struct rdmux_table));

	int err = own_fd < 0 ? own_fd : rdmux_table_map(own_fd, &rdmux_own_table);

	if (rdmux_own_table.table)
		rdmux_own_table.table->probe_address = (uintptr_t)generation;
	return err;
}

void rdmux_table_destroy(void)
{
	rdmux_table_unmap(&rdmux_own_table);
	rdmux_descriptor_close(own_fd);
	own_fd = -1;
}

int rdmux_table_fd(void)
{
	return own_fd;
}

/*
 * Without this, a write through a mapping would succeed between a death and the moment when its
 * hang-up is noticed. The list replaces the C library's, which this thread has no use for.
 */
void rdmux_table_tie_to_this_thread(void)
{
	static struct robust_list_head head;
	static struct robust_list node;
	_Atomic uint32_t *owner = &rdmux_own_table.table->owner;

	atomic_store(owner, (uint32_t)gettid());
	node.next = &head.list;
	head = (struct robust_list_head){
		.list.next = &node,
		.futex_offset = (long)((uintptr_t)owner - (uintptr_t)&node),
	};
	syscall(SYS_set_robust_list, &head, sizeof(head));
}

static void write_record(_Atomic uint64_t *version, _Atomic uint64_t *words, size_t count,
			 const uint8_t *from)
{
	uint64_t before = rdmux_load(version);

	/* Paired with the fence in rdmux_record_read: who sees a new word sees the odd version. */
	rdmux_store(version, before + 1);
	atomic_thread_fence(memory_order_release);
	for (size_t i = 0; i < count; i++) {
		uint64_t word;

		memcpy(&word, from + i * sizeof(word), sizeof(word));
		rdmux_store(&words[i], word);
	}
	atomic_store_explicit(version, before + 2, memory_order_release);
}

void rdmux_table_set_qpc(uint16_t endpoint, const struct rdmux_qpc *qpc)
{
	struct rdmux_qpc_record *record = &rdmux_own_table.table->qpcs[endpoint];

	write_record(&record->version, record->words, RDMUX_COUNT(record->words),
		     (const uint8_t *)qpc);
}

static void set_entry(uint32_t index, const struct rdmux_entry *entry)
{
	struct rdmux_entry_record *record = &rdmux_own_table.table->entries[index];

	write_record(&record->version, record->words, RDMUX_COUNT(record->words),
		     (const uint8_t *)entry);
}

uint32_t rdmux_table_add(const struct rdmux_entry *entry)
{
	uint32_t first = rdmux_table_hash(entry->bounds.domain, entry->bounds.key);

	for (uint32_t index = first; index < first + RDMUX_TABLE_PROBES; index++) {
		const struct rdmux_entry_record *record = &rdmux_own_table.table->entries[index];
		struct rdmux_entry old;

		rdmux_record_read(&record->version, record->words, RDMUX_COUNT(record->words),
				  (uint8_t *)&old);
		if (!old.bounds.rights) {
			set_entry(index, entry);
			return index;
		}
	}
	return RDMUX_TABLE_NO_ENTRY;
}

void rdmux_table_remove(uint32_t index)
{
	if (index != RDMUX_TABLE_NO_ENTRY && rdmux_own_table.table)
		set_entry(index, &(struct rdmux_entry){ 0 });
}
