#include "ofi/base/match.h"

/* This many unexpected messages are quicker to try than to index. */
#define SHORT_SEARCH 8
#define ANY_SHAPE (OFI_MATCH_SHAPES - 1)
#define UNPLACED OFI_MATCH_SHAPES

static bool matches(const struct ofi_pattern *pattern, uint64_t tag, uint64_t source)
{
	return !((pattern->tag ^ tag) & ~pattern->ignore) &&
	       (!pattern->source || pattern->source == source);
}

static struct ofi_shape shape_of(const struct ofi_pattern *pattern)
{
	return (struct ofi_shape){ pattern->ignore, pattern->source };
}

static bool same_shape(struct ofi_shape a, struct ofi_shape b)
{
	return a.ignore == b.ignore && a.directed == b.directed;
}

static uint64_t key_of(struct ofi_shape shape, uint64_t tag, uint64_t source)
{
	return (tag | shape.ignore) + (shape.directed ? rdmux_mix(source) : 0);
}

void ofi_matcher_init(struct ofi_matcher *matcher)
{
	*matcher = (struct ofi_matcher){ .shapes[ANY_SHAPE].ignore = UINT64_MAX };
	rdmux_list_init(&matcher->posted);
	rdmux_list_init(&matcher->unexpected);
	rdmux_hash_table_init(&matcher->receives);
	rdmux_hash_table_init(&matcher->contexts);
	for (size_t i = 0; i < OFI_MATCH_INDEXES; i++)
		rdmux_hash_table_init(&matcher->indexes[i].table);
}

static void drop_indexes(struct ofi_matcher *matcher)
{
	while (matcher->index_count)
		rdmux_hash_table_clear(&matcher->indexes[--matcher->index_count].table);
}

void ofi_matcher_destroy(struct ofi_matcher *matcher)
{
	rdmux_hash_table_clear(&matcher->receives);
	rdmux_hash_table_clear(&matcher->contexts);
	drop_indexes(matcher);
}

static unsigned place_shape(struct ofi_matcher *matcher, struct ofi_shape shape)
{
	unsigned unused = ANY_SHAPE;

	for (unsigned i = 0; i < ANY_SHAPE; i++) {
		if (same_shape(matcher->shapes[i], shape))
			return i;
		if (!matcher->shape_counts[i] && unused == ANY_SHAPE)
			unused = i;
	}
	if (unused != ANY_SHAPE)
		matcher->shapes[unused] = shape;
	return unused;
}

static struct ofi_posted *posted_of(struct rdmux_list *order)
{
	return rdmux_container_of(order, struct ofi_posted, order);
}

static void place(struct ofi_matcher *matcher, struct ofi_posted *posted)
{
	const struct ofi_pattern *pattern = &posted->pattern;

	posted->sequence = matcher->sequence++;
	posted->shape = place_shape(matcher, shape_of(pattern));
	rdmux_list_init(&posted->by_context.node);
	matcher->shape_counts[posted->shape]++;
	rdmux_hash_table_add(&matcher->receives, &posted->entry,
			     key_of(matcher->shapes[posted->shape], pattern->tag, pattern->source));
}

/* Those without a place are the newest. */
static void place_all(struct ofi_matcher *matcher)
{
	struct rdmux_list *node = matcher->posted.prev;

	while (node != &matcher->posted && posted_of(node)->shape == UNPLACED)
		node = node->prev;
	while ((node = node->next) != &matcher->posted)
		place(matcher, posted_of(node));
}

/* Most messages match the oldest receive, so receives get a place only when one does not. */
void ofi_matcher_add_posted(struct ofi_matcher *matcher, struct ofi_posted *posted)
{
	posted->shape = UNPLACED;
	rdmux_list_append(&matcher->posted, &posted->order);
}

void ofi_matcher_remove_posted(struct ofi_matcher *matcher, struct ofi_posted *posted)
{
	rdmux_list_remove(&posted->order);
	if (rdmux_likely(posted->shape == UNPLACED))
		return;
	if (rdmux_unlikely(!rdmux_list_empty(&posted->by_context.node)))
		rdmux_hash_table_remove(&matcher->contexts, &posted->by_context);
	matcher->shape_counts[posted->shape]--;
	rdmux_hash_table_remove(&matcher->receives, &posted->entry);
}

/* The first match of @shape if it is older than @best, and otherwise @best. */
static struct ofi_posted *older_match(struct ofi_matcher *matcher, struct ofi_shape shape,
				      uint64_t tag, uint64_t source, struct ofi_posted *best)
{
	struct rdmux_list *bucket =
		rdmux_hash_table_bucket(&matcher->receives, key_of(shape, tag, source));

	rdmux_list_for_each(node, bucket) {
		struct ofi_posted *posted = rdmux_container_of(node, struct ofi_posted, entry.node);

		if (best && posted->sequence > best->sequence)
			break;
		if (matches(&posted->pattern, tag, source))
			return posted;
	}
	return best;
}

static RDMUX_APART struct ofi_posted *search_posted(struct ofi_matcher *matcher, uint64_t tag,
						    uint64_t source)
{
	struct ofi_posted *best = NULL;

	place_all(matcher);
	for (unsigned i = 0; i < OFI_MATCH_SHAPES; i++)
		if (matcher->shape_counts[i])
			best = older_match(matcher, matcher->shapes[i], tag, source, best);
	return best;
}

struct ofi_posted *ofi_matcher_oldest_if_matching(struct ofi_matcher *matcher, uint64_t tag,
						  uint64_t source)
{
	if (rdmux_list_empty(&matcher->posted))
		return NULL;

	struct ofi_posted *oldest = posted_of(matcher->posted.next);

	return matches(&oldest->pattern, tag, source) ? oldest : NULL;
}

struct ofi_posted *ofi_matcher_find_posted(struct ofi_matcher *matcher, uint64_t tag,
					   uint64_t source)
{
	struct ofi_posted *oldest = ofi_matcher_oldest_if_matching(matcher, tag, source);

	if (oldest || matcher->posted.next == matcher->posted.prev)
		return oldest;
	return search_posted(matcher, tag, source);
}

/* Few programs cancel, so receives are listed by context only when one does. */
struct ofi_posted *ofi_matcher_find_context(struct ofi_matcher *matcher, const void *context)
{
	struct rdmux_list *node = matcher->posted.prev;

	place_all(matcher);
	while (node != &matcher->posted && rdmux_list_empty(&posted_of(node)->by_context.node))
		node = node->prev;
	while ((node = node->next) != &matcher->posted)
		rdmux_hash_table_add(&matcher->contexts, &posted_of(node)->by_context,
				     (uintptr_t)posted_of(node)->context);

	struct rdmux_hash_entry *entry =
		rdmux_hash_table_find(&matcher->contexts, (uintptr_t)context);

	return entry ? rdmux_container_of(entry, struct ofi_posted, by_context) : NULL;
}

static void add_to_index(struct ofi_matcher *matcher, unsigned index,
			 struct ofi_match_node *message)
{
	rdmux_hash_table_add(&matcher->indexes[index].table, &message->entries[index],
			     key_of(matcher->indexes[index].shape, message->tag, message->source));
}

void ofi_matcher_add_unexpected(struct ofi_matcher *matcher, struct ofi_match_node *message)
{
	rdmux_list_append(&matcher->unexpected, &message->order);
	for (unsigned i = 0; i < matcher->index_count; i++)
		add_to_index(matcher, i, message);
}

void ofi_matcher_remove_unexpected(struct ofi_matcher *matcher, struct ofi_match_node *message)
{
	rdmux_list_remove(&message->order);
	for (unsigned i = 0; i < matcher->index_count; i++)
		rdmux_hash_table_remove(&matcher->indexes[i].table, &message->entries[i]);
	if (rdmux_list_empty(&matcher->unexpected))
		drop_indexes(matcher);
}

static unsigned index_for(struct ofi_matcher *matcher, struct ofi_shape shape)
{
	unsigned index;

	for (index = 0; index < matcher->index_count; index++)
		if (same_shape(matcher->indexes[index].shape, shape))
			return index;
	if (index < OFI_MATCH_INDEXES)
		matcher->index_count++;
	else
		index = matcher->next_evicted++ % OFI_MATCH_INDEXES;
	matcher->indexes[index].shape = shape;
	rdmux_hash_table_clear(&matcher->indexes[index].table);
	rdmux_list_for_each(node, &matcher->unexpected)
		add_to_index(matcher, index,
			     rdmux_container_of(node, struct ofi_match_node, order));
	return index;
}

static RDMUX_APART struct ofi_match_node *look_up(struct ofi_matcher *matcher,
						  const struct ofi_pattern *pattern)
{
	struct ofi_shape shape = shape_of(pattern);
	unsigned index = index_for(matcher, shape);
	struct rdmux_list *bucket = rdmux_hash_table_bucket(
		&matcher->indexes[index].table, key_of(shape, pattern->tag, pattern->source));

	rdmux_list_for_each(node, bucket) {
		struct rdmux_hash_entry *first =
			rdmux_container_of(node, struct rdmux_hash_entry, node) - index;
		struct ofi_match_node *message =
			rdmux_container_of(first, struct ofi_match_node, entries);

		if (matches(pattern, message->tag, message->source))
			return message;
	}
	return NULL;
}

struct ofi_match_node *ofi_matcher_find_unexpected(struct ofi_matcher *matcher,
						   const struct ofi_pattern *pattern)
{
	unsigned tried = 0;

	rdmux_list_for_each(node, &matcher->unexpected) {
		struct ofi_match_node *message =
			rdmux_container_of(node, struct ofi_match_node, order);

		if (matches(pattern, message->tag, message->source))
			return message;
		if (++tried == SHORT_SEARCH)
			return look_up(matcher, pattern);
	}
	return NULL;
}
