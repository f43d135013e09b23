/* The matcher against the definition: the oldest entry that matches. */
#include "ofi/base/match.h"
#include "ofi/fixture.h"

#define ENTRIES 6000
#define CONTEXTS 50

struct model {
	struct ofi_matcher matcher;
	struct ofi_posted receives[ENTRIES];
	struct ofi_match_node messages[ENTRIES];
	bool posted[ENTRIES], waiting[ENTRIES];
	size_t count;
	char contexts[CONTEXTS];
};

static bool matches(const struct ofi_pattern *pattern, const struct ofi_match_node *message)
{
	return (pattern->tag | pattern->ignore) == (message->tag | pattern->ignore) &&
	       (!pattern->source || pattern->source == message->source);
}

static void receive(struct model *model, struct ofi_pattern pattern)
{
	size_t oldest = 0, new = model->count++;

	while (oldest < new &&
	       !(model->waiting[oldest] && matches(&pattern, &model->messages[oldest])))
		oldest++;
	assert_ptr_equal(ofi_matcher_find_unexpected(&model->matcher, &pattern),
			 oldest < new ? &model->messages[oldest] : NULL);
	if (oldest < new) {
		ofi_matcher_remove_unexpected(&model->matcher, &model->messages[oldest]);
		model->waiting[oldest] = false;
	} else {
		model->receives[new].pattern = pattern;
		model->receives[new].context = &model->contexts[new % CONTEXTS];
		model->posted[new] = true;
		ofi_matcher_add_posted(&model->matcher, &model->receives[new]);
	}
}

static void arrive(struct model *model, uint64_t tag, uint64_t source)
{
	size_t oldest = 0, new = model->count++;
	struct ofi_match_node *message = &model->messages[new];

	message->tag = tag;
	message->source = source;
	while (oldest < new &&
	       !(model->posted[oldest] && matches(&model->receives[oldest].pattern, message)))
		oldest++;
	assert_ptr_equal(ofi_matcher_find_posted(&model->matcher, tag, source),
			 oldest < new ? &model->receives[oldest] : NULL);
	if (oldest < new) {
		ofi_matcher_remove_posted(&model->matcher, &model->receives[oldest]);
		model->posted[oldest] = false;
	} else {
		model->waiting[new] = true;
		ofi_matcher_add_unexpected(&model->matcher, message);
	}
}

static void cancel(struct model *model, size_t context)
{
	size_t oldest = context;

	while (oldest < model->count && !model->posted[oldest])
		oldest += CONTEXTS;
	assert_ptr_equal(ofi_matcher_find_context(&model->matcher, &model->contexts[context]),
			 oldest < model->count ? &model->receives[oldest] : NULL);
	if (oldest < model->count) {
		ofi_matcher_remove_posted(&model->matcher, &model->receives[oldest]);
		model->posted[oldest] = false;
	}
}

/* With 32 masks there are more shapes than the matcher has places for. */
static void the_oldest_match_wins_whatever_the_wildcards(void **state)
{
	for (unsigned masks = 1; masks <= 32; masks *= 2) {
		struct model *model = calloc(1, sizeof(*model));
		unsigned seed = masks;

		ofi_matcher_init(&model->matcher);
		for (size_t step = 0; step < ENTRIES; step++) {
			/* Receives and messages take turns to pile up. */
			bool receiving = rand_r(&seed) % 10 < (step / 500 % 2 ? 8 : 2);
			uint64_t tag = (uint64_t)(rand_r(&seed) % 128) << 56,
				 source = rand_r(&seed) % 3;

			if (receiving)
				receive(model, (struct ofi_pattern){
						       tag, (uint64_t)(rand_r(&seed) % masks) << 56,
						       source });
			else
				arrive(model, tag, source + 1);
			if (rand_r(&seed) % 20 == 0)
				cancel(model, rand_r(&seed) % CONTEXTS);
		}
		ofi_matcher_destroy(&model->matcher);
		free(model);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_oldest_match_wins_whatever_the_wildcards),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
