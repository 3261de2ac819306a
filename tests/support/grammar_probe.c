/* Shows the Python tests and tools/bench/maskbench.py what grammars allow. `grammar_probe MODEL`
 * answers each line of JSON on stdin with another, which is a message if the grammar is refused:
 *
 *   {"grammar": G, "texts": [TEXT, ...]}   whether each is allowed
 *   {"grammar": G, "walks": N}             N texts of random tokens; null for one that grew long
 *   {"grammar": G, "timed": [TEXT, ...]}   for each, the CPU's nanoseconds for each token; or a
 *                                          message if a mask lacks one
 *
 * "source" in place of "grammar" has it as text. */
#include <time.h>

#include "engine/model.h"
#include "grammar/guide.h"
#include "grammar/unique.h"
#include "support/test.h"

#define MAX_TOKENS 400

typedef struct walker {
    const tandem_model *model;
    td_automaton automaton; /* apart from the guide's, to check its masks token by token */
    td_bytes items;
    uint64_t draws, walks;
} walker;

static td_watch after(walker *w, td_watch watch, const char *text, size_t length)
{
    for (size_t i = 0; i < length && watch.state; i++)
        watch = td_watch_move(&w->automaton, &w->items, watch, (uint8_t)text[i]);
    return watch;
}

/* Short tokens and those that close something are likelier, or no string would ever end. */
static int32_t draw(walker *w, td_watch watch, const uint64_t *allowed)
{
    int32_t chosen = TD_NO_TOKEN;
    uint64_t total = 0;
    for (int32_t id = 0; (uint32_t)id < tandem_model_vocab_size(w->model); id++) {
        size_t length;
        const char *piece = td_tokenizer_text(w->model->tokenizer, id, &length);
        bool ends = td_tokenizer_ends_text(w->model->tokenizer, id);
        bool fits = ends ? td_automaton_may_end(&w->automaton, watch.state)
                         : length && td_watch_has_way(&w->automaton, &w->items,
                                                      after(w, watch, piece, length));
        CHECK(fits == (allowed[id / 64] >> id % 64 & 1), "token %d", id);
        uint64_t weight = !fits                      ? 0
                          : ends                     ? 200
                          : length > 1               ? 1
                          : strchr("\"]}\\", *piece) ? 400
                                                     : 20;
        total += weight;
        chosen = weight && td_mix_u64(++w->draws) % total < weight ? id : chosen;
    }
    return chosen;
}

/* Half of the guides keep nothing, and so shrink at every token. */
static json_t *walk(walker *w, td_watch watch, const char *source)
{
    td_compiled_grammar grammar;
    td_guide *guide;
    td_bytes text = {0};
    bool has_ended = false;
    CHECK_OK(td_grammar_compile(&grammar, td_model_trie(w->model), source, &err));
    CHECK_OK(
        td_guide_create(&grammar, true, w->walks++ % 2 ? 0 : TD_GUIDE_MOST_BYTES, &guide, &err));
    for (size_t i = 0, length; i < MAX_TOKENS && !has_ended && !td_guide_is_done(guide); i++) {
        const uint64_t *allowed;
        CHECK_OK(td_guide_allowed(guide, &allowed, &err));
        int32_t token = draw(w, watch, allowed);
        const char *piece = td_guide_take(guide, token, &length);
        has_ended = td_tokenizer_ends_text(w->model->tokenizer, token);
        watch = after(w, watch, piece, length);
        td_bytes_append(&text, piece, length);
    }
    json_t *result = has_ended || td_guide_is_done(guide)
                         ? json_stringn(text.size ? text.data : "", text.size)
                         : json_null();
    CHECK(result, "the text is not UTF-8");
    td_guide_destroy(guide);
    td_compiled_grammar_destroy(&grammar);
    td_bytes_free(&text);
    return result;
}

static json_int_t cpu_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (json_int_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* As a request would: with a new guide, a mask before each token. */
static json_t *timed(const tandem_model *model, const char *source, const json_t *text)
{
    td_compiled_grammar grammar;
    td_guide *guide;
    tandem_tokens tokens = {0};
    tandem_error fault = {.message = "a mask lacks a token"};
    json_t *times = json_array();
    CHECK_OK(tandem_model_tokenize(model, json_string_value(text), json_string_length(text),
                                   TANDEM_TOKENIZE_NO_BOS | TANDEM_TOKENIZE_NO_SPECIAL, &tokens,
                                   &err));
    CHECK_OK(td_grammar_compile(&grammar, td_model_trie(model), source, &err));
    CHECK_OK(td_guide_create(&grammar, true, TD_GUIDE_MOST_BYTES, &guide, &err));
    for (size_t i = 0, length; i < tokens.count; i++) {
        const uint64_t *allowed;
        int32_t id = tokens.ids[i];
        json_int_t start = cpu_ns();
        if (td_guide_allowed(guide, &allowed, &fault) || !(allowed[id / 64] >> id % 64 & 1)) {
            json_decref(times);
            times = json_string(fault.message);
            break;
        }
        td_guide_take(guide, id, &length);
        json_array_append_new(times, json_integer(cpu_ns() - start));
    }
    td_guide_destroy(guide);
    td_compiled_grammar_destroy(&grammar);
    tandem_tokens_free(&tokens);
    return times;
}

static json_t *answer(const tandem_model *model, const json_t *input, const char *source)
{
    td_grammar grammar;
    tandem_error fault;
    if (td_grammar_read(&grammar, source, &fault)) {
        td_grammar_destroy(&grammar);
        return json_string(fault.message);
    }
    walker w = {.model = model};
    td_watch start = {.state = td_automaton_init(&w.automaton, &grammar.net, SIZE_MAX)};
    json_t *out = json_array(), *texts = json_object_get(input, "texts");
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const json_t *text = json_array_get(texts, i);
        td_watch end = after(&w, start, json_string_value(text), json_string_length(text));
        json_array_append_new(out, json_boolean(td_automaton_may_end(&w.automaton, end.state)));
    }
    texts = json_object_get(input, "timed");
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append_new(out, timed(model, source, json_array_get(texts, i)));
    for (json_int_t i = json_integer_value(json_object_get(input, "walks")); i > 0; i--)
        json_array_append_new(out, walk(&w, start, source));
    td_automaton_destroy(&w.automaton);
    td_bytes_free(&w.items);
    td_grammar_destroy(&grammar);
    return out;
}

int main(int argc, char **argv)
{
    tandem_model *model;
    CHECK(argc == 2, "see the top of grammar_probe.c");
    CHECK_OK(tandem_model_open_text(argv[1], &model, &err));
    for (json_t *input;
         (input = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL)) != NULL;
         json_decref(input)) {
        char *source = json_dumps(json_object_get(input, "grammar"), JSON_ENCODE_ANY);
        json_t *out = answer(model, input,
                             source ? source : json_string_value(json_object_get(input, "source")));
        json_dumpf(out, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
        putchar('\n');
        fflush(stdout);
        json_decref(out);
        free(source);
    }
    tandem_model_close(model);
    return 0;
}
