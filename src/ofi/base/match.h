/*
 * match.h: pairs messages with receives, oldest first, in a time that does not grow with either.
 *
 * A receive's shape is the tag bits that it ignores, and whether it names a source. Programs use
 * few shapes, and among receives of one shape matching is equality, which a hash table finds.
 *
 * Ownership: the caller owns the entries, and locks the matcher.
 */
#ifndef RDMUX_OFI_BASE_MATCH_H
#define RDMUX_OFI_BASE_MATCH_H

#include "util/hash_table.h"

/* For how many shapes at once the unexpected messages are indexed. */
#define OFI_MATCH_INDEXES 4
/* The last matches any message, and takes the receives for whose shape there is no place. */
#define OFI_MATCH_SHAPES 9

struct ofi_pattern {
	uint64_t tag, ignore;
	uint64_t source; /* 0 for any */
};

struct ofi_shape {
	uint64_t ignore;
	bool directed;
};

struct ofi_posted {
	struct rdmux_list order;
	struct rdmux_hash_entry entry;
	struct ofi_pattern pattern;
	uint64_t sequence;
	unsigned shape; /* its index in the matcher, if below OFI_MATCH_SHAPES */
	void *context;  /* the program's */
	struct rdmux_hash_entry by_context;
};

struct ofi_match_node {
	struct rdmux_list order;
	uint64_t tag, source;
	struct rdmux_hash_entry entries[OFI_MATCH_INDEXES];
};

struct ofi_matcher {
	struct rdmux_list posted, unexpected;
	uint64_t sequence;
	struct rdmux_hash_table receives, contexts;
	struct ofi_shape shapes[OFI_MATCH_SHAPES];
	size_t shape_counts[OFI_MATCH_SHAPES];

	/* Made when a search would be long, and dropped when no message is left. */
	struct {
		struct ofi_shape shape;
		struct rdmux_hash_table table;
	} indexes[OFI_MATCH_INDEXES];
	unsigned index_count, next_evicted;
};

void ofi_matcher_init(struct ofi_matcher *matcher);
void ofi_matcher_destroy(struct ofi_matcher *matcher);

/* Set posted->pattern and posted->context first. */
void ofi_matcher_add_posted(struct ofi_matcher *matcher, struct ofi_posted *posted);
void ofi_matcher_remove_posted(struct ofi_matcher *matcher, struct ofi_posted *posted);
struct ofi_posted *ofi_matcher_find_posted(struct ofi_matcher *matcher, uint64_t tag,
					   uint64_t source);
/* The first step of that search. */
struct ofi_posted *ofi_matcher_oldest_if_matching(struct ofi_matcher *matcher, uint64_t tag,
						  uint64_t source);

/* The oldest with @context, or NULL. */
struct ofi_posted *ofi_matcher_find_context(struct ofi_matcher *matcher, const void *context);

/* Set the message's tag and source first. */
void ofi_matcher_add_unexpected(struct ofi_matcher *matcher, struct ofi_match_node *message);
void ofi_matcher_remove_unexpected(struct ofi_matcher *matcher, struct ofi_match_node *message);
struct ofi_match_node *ofi_matcher_find_unexpected(struct ofi_matcher *matcher,
						   const struct ofi_pattern *pattern);

#endif
