/* direct.c: carries out a one-sided operation through a mapping or by cross-memory attach. */
#include "core/direct.h"

#include <errno.h>

#include "core/link.h"
#include "mem/atomic.h"
#include "util/iov.h"
#include "util/settings.h"
#include "util/valgrind.h"

/* Between chunks of this size the initiator looks whether it has lost its right. */
#define CHUNK ((uint64_t)16 << 20)
/* Larger than a cache: only then does memmove write past it, which is nearly twice as fast. */
#define MAPPED_CHUNK ((uint64_t)512 << 20)
/* Less than this is not worth splitting a request between two paths. */
#define SMALLEST_PART 8192
/* After this long in cross-memory attach with hardly a pause, an initiator asks the peer for help.
 */
#define BURST (30 * RDMUX_MICROSECOND)
#define ASKING_INTERVAL (500 * RDMUX_MICROSECOND)
/* From here on the peer helps by copying a part, and not by reading a ring. */
#define SHORTEST_SHARED ((uint64_t)64 << 10)

/* One request's way into the peer. Offsets count from the start of the request. */
struct way {
	struct rdmux_direct *direct;
	const struct rdmux_request *request;
	struct rdmux_request_header header;
	struct rdmux_hazard_slot *hazard;
	struct rdmux_direct_count *counts; /* by path */
	struct rdmux_grounds grounds;
	uint64_t address; /* in the peer */
	uint64_t map_start, map_end;
	uint8_t *mapped;                  /* the byte at map_start */
	uint64_t run_address, run_length; /* all that is mapped of the region */
};

/* The entry whose key is @key under @mask, and that holds @address if the mask leaves bits out. */
static bool find_entry(const struct rdmux_table *table, uint32_t domain, uint64_t key,
		       uint64_t mask, uint64_t address, struct rdmux_grounds *grounds,
		       struct rdmux_entry *entry)
{
	const struct rdmux_entry_record *record = &table->entries[rdmux_table_hash(domain, key)];
	const struct rdmux_bounds *bounds = &entry->bounds;

	for (unsigned probe = 0; probe < RDMUX_TABLE_PROBES; probe++, record++) {
		grounds->entry_version = &record->version;
		grounds->entry_seen =
			rdmux_record_read(&record->version, record->words,
					  RDMUX_COUNT(record->words), (uint8_t *)entry);
		if (rdmux_likely(grounds->entry_seen && (bounds->key & mask) == key &&
				 bounds->domain == domain) &&
		    (mask == UINT64_MAX || address - bounds->base < bounds->length))
			return true;
	}
	return false;
}

static bool find_qpc(const struct rdmux_channel *channel, struct rdmux_grounds *grounds,
		     struct rdmux_qpc *qpc)
{
	const struct rdmux_table *table = channel->link->direct.peer.table;

	if (!table || channel->endpoint >= RDMUX_ENDPOINTS || !rdmux_table_owner_lives(table))
		return false;

	const struct rdmux_qpc_record *record = &table->qpcs[channel->endpoint];

	grounds->qpc_version = &record->version;
	grounds->qpc_seen = rdmux_record_read(&record->version, record->words,
					      RDMUX_COUNT(record->words), (uint8_t *)qpc);
	return grounds->qpc_seen && !qpc->watched;
}

bool rdmux_channel_find_region(const struct rdmux_channel *channel, uint64_t token, uint32_t key,
			       uint64_t address, struct rdmux_bounds *bounds)
{
	struct rdmux_grounds grounds;
	struct rdmux_entry entry;
	struct rdmux_qpc qpc;

	if (!channel->link || !find_qpc(channel, &grounds, &qpc) || qpc.state != RDMUX_QPC_OPEN ||
	    qpc.token != token ||
	    !find_entry(channel->link->direct.peer.table, qpc.domain, key, UINT32_MAX, address,
			&grounds, &entry))
		return false;
	*bounds = entry.bounds;
	return true;
}

static void find_mapping(struct way *way, const struct rdmux_entry *entry, uint64_t offset)
{
	uint64_t start = RDMUX_MAX(offset, entry->map_start);
	uint64_t end =
		RDMUX_MIN(offset + way->request->length, entry->map_start + entry->map_length);

	if (start >= end)
		return;

	uint8_t *run = rdmux_view_find(way->direct, entry, way->grounds.entry_version,
				       way->grounds.entry_seen);

	if (!run)
		return;
	way->run_address = entry->bounds.base + entry->map_start;
	way->run_length = entry->map_length;
	way->map_start = start - offset;
	way->map_end = end - offset;
	way->mapped = run + (start - entry->map_start);
}

/* Would the responder carry the request out? If so, finds where its bytes are. */
static bool survey(struct way *way, const struct rdmux_channel *channel, uint8_t alignment)
{
	const struct rdmux_request *request = way->request;
	const struct rdmux_table_view *peer = &way->direct->peer;
	const struct rdmux_request_header *header = &way->header;
	struct rdmux_syndrome unused;
	struct rdmux_entry entry;
	struct rdmux_qpc qpc;

	way->header = (struct rdmux_request_header){
		.operation = request->operation,
		.service = channel->service,
		.mtu_shift = channel->mtu_shift,
		.reads = request->operation == RDMUX_WRITE ? 0 : request->reads,
		.alignment = alignment,
		.token = request->token,
		.address = request->address,
		.length = request->length,
	};
	if (!find_qpc(channel, &way->grounds, &qpc) ||
	    !rdmux_validate_sender(&qpc, header, &unused) ||
	    !rdmux_validate_request(&qpc, header, &unused))
		return false;
	way->grounds.psn = qpc.checks_psn ? &peer->psns->of[channel->endpoint].next : NULL;
	if (!request->length)
		return true;
	if (!find_entry(peer->table, qpc.domain, request->key, UINT64_MAX, 0, &way->grounds,
			&entry) ||
	    !rdmux_validate_access(&entry.bounds, header, &unused))
		return false;
	way->address = entry.address + (request->address - entry.bounds.base);
	find_mapping(way, &entry, request->address - entry.bounds.base);
	return true;
}

static bool in_sequence(const struct rdmux_grounds *grounds, uint32_t psn)
{
	/* The acknowledgement of the request before orders this after the responder's store. */
	return !grounds->psn || rdmux_load(grounds->psn) == psn;
}

static void advance_psn(const struct rdmux_grounds *grounds, const struct rdmux_channel *channel,
			uint64_t length, uint32_t psn)
{
	if (grounds->psn)
		rdmux_store(grounds->psn, rdmux_psn_after(psn, length, channel->mtu_shift));
}

static bool still_hold(const struct rdmux_grounds *grounds)
{
	return atomic_load(grounds->qpc_version) == grounds->qpc_seen &&
	       atomic_load(grounds->entry_version) == grounds->entry_seen;
}

static uint64_t mark_for(const struct rdmux_channel *channel, uint64_t key)
{
	return RDMUX_MARK_IN_USE | (uint64_t)channel->endpoint << RDMUX_MARK_ENDPOINT_SHIFT |
	       rdmux_direct_key_mark(key);
}

/* NULL if all are in use. */
static struct rdmux_hazard_slot *take_hazard(const struct rdmux_direct *direct,
					     const struct rdmux_channel *channel, uint64_t key)
{
	uint64_t mark = mark_for(channel, key);

	/* Channels start at different hazard slots, so that threads do not share a cache line. */
	for (unsigned i = 0; i < RDMUX_HAZARD_SLOTS; i++) {
		struct rdmux_hazard_slot *hazard =
			&direct->our_hazards[(channel->source + i) % RDMUX_HAZARD_SLOTS];
		uint64_t unused = 0;

		if (rdmux_likely(atomic_compare_exchange_strong(&hazard->mark, &unused, mark)))
			return hazard;
	}
	return NULL;
}

/* Release: the target that sees the hazard slot free has all that we stored. */
static void leave(struct rdmux_hazard_slot *hazard)
{
	atomic_store_explicit(&hazard->mark, 0, memory_order_release);
}

static void copy_mapped(const struct way *way, uint64_t start, uint64_t length)
{
	const struct rdmux_request *request = way->request;
	uint8_t *there = way->mapped + (start - way->map_start);

	if (request->operation == RDMUX_WRITE) {
		/* Earlier writes are seen no later than any byte of this one. */
		atomic_thread_fence(memory_order_release);
		rdmux_iov_gather(request->iov, request->iov_count, start, there, length);
		rdmux_add(&way->counts[RDMUX_PATH_MAP].written, length);
	} else {
		rdmux_iov_scatter(request->iov, request->iov_count, start, there, length);
		rdmux_add(&way->counts[RDMUX_PATH_MAP].read, length);
	}
}

/* The peer waits for this mark before it moves pages. */
static bool may_attach(const struct way *way)
{
	atomic_fetch_or(&way->hazard->mark, RDMUX_MARK_CMA);
	return !atomic_load(&way->direct->peer.table->moving_pages);
}

static void count_attached(const struct way *way, uint64_t length)
{
	struct rdmux_direct_count *count = &way->counts[RDMUX_PATH_CMA];

	rdmux_add(way->request->operation == RDMUX_WRITE ? &count->written : &count->read, length);
}

static bool copy_by_cma(const struct way *way, uint64_t start, uint64_t length)
{
	const struct rdmux_request *request = way->request;
	struct rdmux_direct *direct = way->direct;
	struct iovec here[RDMUX_IOV_MAX];
	struct iovec there[2] = { { (void *)(uintptr_t)(way->address + start), length } };
	unsigned count = rdmux_iov_slice(request->iov, request->iov_count, start, length, here);
	int saved = errno;
	ssize_t done;

	if (!may_attach(way))
		return false;
	if (request->operation == RDMUX_WRITE)
		done = process_vm_writev(direct->pid, here, count, there,
					 rdmux_iov_split_last(there, 1), 0);
	else
		done = process_vm_readv(direct->pid, here, count, there, 1, 0);
	if (done < 0 && (errno == EPERM || errno == ENOSYS)) {
		atomic_store(&direct->cma, false);
		atomic_store(direct->cma_error, errno);
	}
	errno = saved;
	if (done != (ssize_t)length)
		return false;
	count_attached(way, length);
	return true;
}

/* Copies from @start to @end in order: through the mapping where there is one. */
static bool copy(const struct way *way, uint64_t start, uint64_t end)
{
	while (start < end) {
		bool mapped = start >= way->map_start && start < way->map_end;
		uint64_t limit = mapped                   ? way->map_end
				 : start < way->map_start ? way->map_start
							  : end;
		uint64_t length =
			RDMUX_MIN(RDMUX_MIN(limit, end) - start, mapped ? MAPPED_CHUNK : CHUNK);

		if (!still_hold(&way->grounds))
			return false;
		if (mapped)
			copy_mapped(way, start, length);
		else if (!copy_by_cma(way, start, length))
			return false;
		start += length;
	}
	return true;
}

static bool wholly_mapped(const struct way *way)
{
	return way->map_end - way->map_start == way->request->length;
}

static bool has_cma(const struct way *way)
{
	return rdmux_load(&way->direct->cma);
}

static bool atomic_is_mapped(const struct way *way, uint8_t alignment)
{
	return way->mapped && wholly_mapped(way) && (uintptr_t)way->mapped % alignment == 0;
}

static bool apply_atomic(const struct way *way, uint8_t alignment)
{
	const struct rdmux_request *request = way->request;
	struct rdmux_direct_count *count = &way->counts[RDMUX_PATH_MAP];
	uint8_t old[RDMUX_ATOMIC_MAX];

	if (!atomic_is_mapped(way, alignment))
		return false;
	rdmux_atomic_apply(request->atomic_op, request->atomic_type, way->mapped, request->length,
			   request->operands, old);
	rdmux_iov_scatter(request->iov, request->iov_count, 0, old, request->length);
	rdmux_add(&count->operations, 1);
	rdmux_add(&count->written, request->length);
	rdmux_add(&count->read, request->iov_count ? request->length : 0);
	return true;
}

/* The alignment that the request needs, or 0 if only the responder can carry it out. */
static uint8_t alignment_of(const struct rdmux_request *request)
{
	struct rdmux_atomic_shape shape;

	if (rdmux_likely(request->operation != RDMUX_ATOMIC))
		return request->operation == RDMUX_WRITE || request->operation == RDMUX_READ;
	if (!rdmux_atomic_shape(request->atomic_op, request->atomic_type, &shape) ||
	    !shape.lock_free || request->length > RDMUX_ATOMIC_MAX || request->length % shape.size)
		return 0;
	return shape.alignment;
}

static void remember(struct rdmux_channel *channel, const struct way *way)
{
	const struct rdmux_request *request = way->request;
	struct rdmux_rkey_cache *cache = &channel->rkey_cache;

	cache->operation = request->operation;
	cache->reads = request->operation == RDMUX_READ ? request->reads : 0;
	cache->key = request->key;
	cache->token = request->token;
	cache->longest = RDMUX_MIN(request->length, CHUNK);
	cache->address = way->run_address;
	cache->length = way->run_length;
	cache->mapped = way->mapped - (request->address - way->run_address);
	cache->grounds = way->grounds;
	cache->table = way->direct->peer.table;
	cache->hazard = way->hazard;
	cache->mark = mark_for(channel, request->key);
	cache->count = &way->counts[RDMUX_PATH_MAP];
	rdmux_store(&channel->displacement, (uintptr_t)way->mapped - request->address);
}

static RDMUX_TEMPLATE bool rkey_cache_covers(const struct rdmux_rkey_cache *cache,
					     const struct rdmux_request *request, uint8_t operation,
					     uint64_t length)
{
	/* A length of 0 wraps, as does an address before the run. The run is at least `longest`. */
	return length - 1 < cache->longest && request->key == cache->key &&
	       request->address - cache->address <= cache->length - length &&
	       operation == cache->operation && request->token == cache->token &&
	       request->iov_count == 1 && !(request->flags & RDMUX_NOTIFY) &&
	       (operation == RDMUX_WRITE || request->reads <= cache->reads);
}

static RDMUX_TEMPLATE bool take_rkey_cache(const struct rdmux_channel *channel,
					   const struct rdmux_request *request, uint8_t operation,
					   uint64_t length, uint32_t psn)
{
	const struct rdmux_rkey_cache *cache = &channel->rkey_cache;
	uint64_t unused = 0;

	if (!rkey_cache_covers(cache, request, operation, length) ||
	    rdmux_unlikely(
		    !atomic_compare_exchange_strong(&cache->hazard->mark, &unused, cache->mark)))
		return false;

	bool allowed = still_hold(&cache->grounds) && in_sequence(&cache->grounds, psn) &&
		       rdmux_table_owner_lives(cache->table);

	if (rdmux_likely(allowed)) {
		uint8_t *there = cache->mapped + (request->address - cache->address);
		uint8_t *here = request->iov->iov_base;
		bool writing = operation == RDMUX_WRITE;

		atomic_thread_fence(memory_order_release);
		rdmux_copy_in_order(writing ? there : here, writing ? here : there, length);
		rdmux_add(writing ? &cache->count->written : &cache->count->read, length);
		rdmux_add(&cache->count->operations, 1);
		advance_psn(&cache->grounds, channel, length, psn);
	}
	leave(cache->hazard);
	return allowed;
}

/* The bytes that can go directly while the responder gets the rest, a write's last among them. */
static bool find_part(const struct way *way, uint64_t *start, uint64_t *end)
{
	uint64_t length = way->request->length;

	*start = has_cma(way) ? 0 : way->map_start;
	*end = has_cma(way) ? length : way->map_end;
	if (*end - *start < SMALLEST_PART)
		return false;
	*end = RDMUX_MIN(*end, length - sizeof(uint64_t));
	return true;
}

/* Might the peer speed it up, with a core of its own? libfabric's rendezvous sees to that itself.
 */
static bool may_be_helped(const struct way *way)
{
	return !way->mapped && !(way->request->flags & RDMUX_INTERNAL);
}

static bool may_stream(const struct rdmux_channel *channel, const struct way *way)
{
	const struct rdmux_request *request = way->request;

	return may_be_helped(way) && request->operation == RDMUX_WRITE &&
	       !(request->flags & RDMUX_NOTIFY) && request->length &&
	       (request->length < SHORTEST_SHARED || !has_cma(way)) && channel->out.wire &&
	       rdmux_settings()->direct != RDMUX_DIRECT_CMA;
}

/* Before a system call. Asks the peer's progress thread to spin once they come in a burst. */
static uint64_t extend_burst(struct rdmux_channel *channel)
{
	struct rdmux_burst *burst = &channel->burst;
	uint64_t now = rdmux_now();

	if (4 * (now - burst->ended) > burst->last)
		burst->length = 0;
	if (burst->length >= BURST && now - burst->asked >= ASKING_INTERVAL) {
		burst->asked = now;
		rdmux_shm_ask_for_help(channel->link->conn);
	}
	return now;
}

static void note_call(struct rdmux_burst *burst, uint64_t began)
{
	burst->ended = rdmux_now();
	burst->last = burst->ended - began;
	burst->length += burst->last;
}

/* A system call for each write is slow, but needs nothing of the peer. A ring is quicker. */
static bool write_unless_streaming(struct rdmux_channel *channel, const struct way *way)
{
	uint64_t now = has_cma(way) ? extend_burst(channel) : 0;

	channel->streaming = !now || ((channel->burst.length || channel->streaming) &&
				      rdmux_shm_is_helping(channel->link->conn, now));
	if (channel->streaming || !copy(way, 0, way->request->length))
		return false;
	note_call(&channel->burst, now);
	return true;
}

/* The peer is offered the first half, or as much of that as one buffer holds. */
static bool copy_halves(struct rdmux_channel *channel, const struct way *way, uint64_t start,
			uint64_t end)
{
	const struct rdmux_request *request = way->request;
	struct iovec buffers[RDMUX_IOV_MAX];
	uint64_t half = (end - start) / 2;

	/* The two must not write to one cache line. */
	rdmux_iov_slice(request->iov, request->iov_count, start,
			half - (way->address + start + half) % RDMUX_CACHE_LINE, buffers);

	struct rdmux_part part = { way->header, request->key, channel->endpoint, buffers[0] };
	uint64_t middle = start + part.buffer.iov_len;

	part.header.address += start;
	part.header.length = part.buffer.iov_len;
	if (!may_attach(way) || !rdmux_assist_offer(channel->link, &part))
		return copy(way, start, end);

	bool copied = copy(way, middle, end);

	if (!rdmux_assist_finish(channel->link))
		return copied && copy(way, start, middle);
	count_attached(way, part.buffer.iov_len);
	if (request->operation == RDMUX_READ)
		rdmux_valgrind_call_initialised(part.buffer.iov_base, part.buffer.iov_len);
	return copied;
}

/* Like copy(), but only the last word keeps its order. */
static bool copy_with_help(struct rdmux_channel *channel, const struct way *way, uint64_t start,
			   uint64_t end)
{
	while (end - start >= SHORTEST_SHARED && may_be_helped(way)) {
		uint64_t next = RDMUX_MIN(start + 2 * RDMUX_LONGEST_PART, end - sizeof(uint64_t));
		uint64_t began = extend_burst(channel);

		if (!copy_halves(channel, way, start, next))
			return false;
		note_call(&channel->burst, began);
		start = next;
	}
	return copy(way, start, end);
}

static bool transfer(struct rdmux_channel *channel, const struct way *way,
		     struct rdmux_request *noted)
{
	uint64_t length = way->request->length, start, end;
	bool whole = !(way->request->flags & RDMUX_NOTIFY) &&
		     (has_cma(way) || (length && wholly_mapped(way)));

	if (may_stream(channel, way)) {
		whole = write_unless_streaming(channel, way);
	} else if (whole) {
		whole = copy_with_help(channel, way, 0, length);
	} else if (noted && find_part(way, &start, &end) &&
		   copy_with_help(channel, way, start, end)) {
		noted->direct_start = start;
		noted->direct_end = end;
	}

	bool mostly_mapped = length && 2 * (way->map_end - way->map_start) >= length;

	rdmux_add(&way->counts[mostly_mapped ? RDMUX_PATH_MAP : RDMUX_PATH_CMA].operations, whole);
	return whole;
}

static RDMUX_APART bool take_long_way(struct rdmux_channel *channel,
				      const struct rdmux_request *request, uint32_t psn,
				      struct rdmux_request *noted)
{
	struct way way = { .direct = &channel->link->direct, .request = request };
	uint8_t alignment = alignment_of(request);
	bool atomic = request->operation == RDMUX_ATOMIC;

	if (!way.direct->peer.table || !alignment ||
	    !(way.hazard = take_hazard(way.direct, channel, request->key)))
		return false;
	way.counts = way.hazard->counts[rdmux_service_front_end(channel->service)];

	bool done = survey(&way, channel, alignment) && in_sequence(&way.grounds, psn) &&
		    (atomic ? apply_atomic(&way, alignment) : transfer(channel, &way, noted));

	if (done)
		advance_psn(&way.grounds, channel, request->length, psn);
	leave(way.hazard);
	if (done && !atomic && way.mapped && wholly_mapped(&way))
		remember(channel, &way);
	channel->streaming &= !done;
	return done;
}

RDMUX_APART RDMUX_FLAT bool rdmux_direct_carry(struct rdmux_channel *channel,
					       const struct rdmux_request *request, uint32_t psn,
					       struct rdmux_request *noted)
{
	if (request->flags & RDMUX_NOTIFY &&
	    (!noted || request->length < SMALLEST_PART || request->operation == RDMUX_ATOMIC))
		return false;
	return take_rkey_cache(channel, request, request->operation, request->length, psn) ||
	       take_long_way(channel, request, psn, noted);
}

bool rdmux_direct_write_short(const struct rdmux_channel *channel,
			      const struct rdmux_request *request, uint64_t length, uint32_t psn)
{
	return take_rkey_cache(channel, request, RDMUX_WRITE, length, psn);
}

bool rdmux_direct_would_help(const struct rdmux_channel *channel,
			     const struct rdmux_request *request)
{
	struct way way = { .direct = &channel->link->direct, .request = request };
	uint8_t alignment = alignment_of(request);
	uint64_t start, end;

	if (!alignment || !survey(&way, channel, alignment) ||
	    (channel->streaming && may_stream(channel, &way)))
		return false;
	if (request->operation == RDMUX_ATOMIC)
		return !(request->flags & RDMUX_NOTIFY) && atomic_is_mapped(&way, alignment);
	return (!(request->flags & RDMUX_NOTIFY) && (wholly_mapped(&way) || has_cma(&way))) ||
	       find_part(&way, &start, &end);
}
