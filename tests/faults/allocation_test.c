/* Each allocation in turn fails, over a load, a hybrid batch and an unload. That must give an error
 * or the usual result, and leave nothing behind. The allocator itself is replaced, so Jansson's,
 * PCRE2's and the C library's calls count too. An argument names another model. */
#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/backends.h"
#include "engine/engine.h"
#include "reply/reader.h"
#include "support/model.h"
#include "support/spy.h"
#include "support/test.h"
#include "tandem/chat.h"

#define PATIENCE_MS 120000

static atomic_long countdown, blocks; /* the call that takes the first to 0 fails */

/* Clear while a thread starts: a sanitizer cannot bear a failure then. */
static _Thread_local bool may_fail;

/* Jansson 2.14's parser drops bytes, or overruns its token buffer, if that fails to grow and later
 * calls succeed. So once memory is out there, it stays out until the parser returns. */
static _Thread_local bool is_parsing, parser_is_starved;

/* Sanitizers allocate before they are ready to run checked code. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))
#define REPLACEMENT UNCHECKED __attribute__((visibility("default")))

UNCHECKED static bool fails(void)
{
    if (!may_fail || (!parser_is_starved && (countdown <= 0 || --countdown != 0)))
        return false;
    parser_is_starved = is_parsing;
    errno = ENOMEM;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp,
 * readability-inconsistent-declaration-parameter-name) */
#ifdef __SANITIZE_ADDRESS__
#define REAL(name) __interceptor_##name
#else
#define REAL(name) __libc_##name
#endif
void *REAL(malloc)(size_t size);
void *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *memory, size_t size);
void REAL(free)(void *memory);

REPLACEMENT void *malloc(size_t size)
{
    void *memory = fails() ? NULL : REAL(malloc)(size);
    blocks += memory != NULL;
    return memory;
}

REPLACEMENT void *calloc(size_t count, size_t size)
{
    void *memory = fails() ? NULL : REAL(calloc)(count, size);
    blocks += memory != NULL;
    return memory;
}

REPLACEMENT void *realloc(void *memory, size_t size)
{
    void *moved = fails() ? NULL : REAL(realloc)(memory, size);
    blocks += moved && !memory;
    return moved;
}

REPLACEMENT void free(void *memory)
{
    blocks -= memory != NULL;
    REAL(free)(memory);
}

/* Tandem's own calls of these come here; see tests/CMakeLists.txt. */
static atomic_long mapped_bytes;
__typeof__(mmap) __real_mmap, __wrap_mmap;
__typeof__(munmap) __real_munmap, __wrap_munmap;
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;

void *__wrap_mmap(void *at, size_t size, int access, int flags, int file, off_t offset)
{
    void *memory = fails() ? MAP_FAILED : __real_mmap(at, size, access, flags, file, offset);
    mapped_bytes += memory == MAP_FAILED ? 0 : (long)size;
    return memory;
}

int __wrap_munmap(void *at, size_t size)
{
    mapped_bytes -= (long)size;
    return __real_munmap(at, size);
}

__typeof__(json_loadb) __real_json_loadb, __wrap_json_loadb;

json_t *__wrap_json_loadb(const char *text, size_t size, size_t flags, json_error_t *fault)
{
    is_parsing = true;
    json_t *value = __real_json_loadb(text, size, flags, fault);
    is_parsing = parser_is_starved = false;
    return value;
}

typedef struct start {
    void *(*run)(void *), *argument;
} start;

static void *begin(void *given)
{
    may_fail = true;
    return ((start *)given)->run(((start *)given)->argument);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *),
                          void *argument)
{
    static start starts[64];
    static atomic_uint count;
    if (fails())
        return EAGAIN;
    start *s = &starts[count++ % TD_COUNT(starts)];
    *s = (start){run, argument};
    may_fail = false;
    int code = __real_pthread_create(thread, how, begin, s);
    may_fail = true;
    return code;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp,
 * readability-inconsistent-declaration-parameter-name) */

static const char *path;
static uint64_t most_submissions; /* of any run; they vary with how the requests overlap */

typedef struct outcome {
    char texts[4][1024];
    tandem_error err;
} outcome;

static tandem_status run_batch(tandem_engine *engine, tandem_tokens prompt, outcome *out)
{
    static const tandem_logit_bias bias = {5, -1};
    const tandem_request_params kinds[] = {
        {.size = 0},
        {.size = 0,
         .logprobs = 2,
         .prompt_logprobs_from = 1,
         .logit_bias = &bias,
         .logit_bias_count = 1,
         .stop = (const char *[]){"zz"},
         .stop_count = 1},
        {.size = 0,
         .grammar = "[\"a\", {\"schema\": {\"allOf\": [{\"required\": [\"k\"]}, {\"properties\": "
                    "{\"k\": {\"enum\": [0.5]}, \"p\": {\"pattern\": \"b\"}}}]}}]"},
    };
    size_t open = 0;
    for (tandem_request_id id; open < TD_COUNT(kinds); open++) {
        tandem_request_params p = kinds[open];
        p.size = sizeof(p);
        p.prompt = prompt.ids;
        p.prompt_len = prompt.count;
        p.max_tokens = 12;
        p.user = out->texts[open];
        TD_TRY(tandem_engine_submit(engine, &p, &id, &out->err));
    }
    for (const tandem_event *event; open; open -= event->finish != TANDEM_FINISH_NONE) {
        TD_TRY(tandem_engine_poll(engine, PATIENCE_MS, &event, &out->err));
        if (event->error)
            return (out->err = *event->error).status;
        strncat(event->user, event->text, 64);
    }
    return TANDEM_OK;
}

static tandem_status run_all(outcome *out)
{
    static const char template[] = "{% for m in messages %}{{ m.content | trim }}{% endfor %}";
    static const char request[] =
        "{\"messages\": [{\"role\": \"user\", \"content\": \"Once upon a time, a cat \"}]}";
    tandem_engine_params params = {sizeof(params),       "spy",         "overlap",
                                   .threads = 2,         .context = 64, .device_kv_tokens = 48,
                                   .host_kv_tokens = 256};
    td_device_info device = spy_on(td_cpu_info());
    tandem_model *model = NULL;
    tandem_chat *chat = NULL;
    tandem_engine *engine = NULL;
    tandem_prompt prompt = {0};
    tandem_text text = {0};
    tandem_error *err = &out->err;
    bool has_failed =
        tandem_model_open(path, &model, err) ||
        tandem_chat_create(model, "t", template, strlen(template), &chat, err) ||
        tandem_chat_render(chat, request, strlen(request), &prompt, err) ||
        tandem_model_detokenize(model, prompt.tokens.ids, prompt.tokens.count, 0, &text, err) ||
        td_engine_create(model, &params, &device, &engine, err) ||
        run_batch(engine, prompt.tokens, out);
    snprintf(out->texts[3], sizeof(out->texts[3]), "%s", has_failed ? "" : text.text);
    tandem_engine_destroy(engine);
    most_submissions = TD_MAX(most_submissions, spy.submissions);
    tandem_text_free(&text);
    tandem_prompt_free(&prompt);
    tandem_chat_destroy(chat);
    tandem_model_close(model);
    return has_failed ? err->status : TANDEM_OK;
}

static tandem_status read_reply(const tandem_reply_rules *rules, outcome *out)
{
    static const char reply[] =
        "<think>Hm <c>f<k>a</k>[1]</v></c></think>So<c>f<k>a</k>[True]</v></c>";
    td_reader reader;
    td_reader_init(&reader, rules);
    td_reading got;
    bool has_memory = td_reader_push(&reader, reply, strlen(reply), TD_REPLY_ENDS, &got);
    if (has_memory && got.call_count == 1)
        snprintf(out->texts[0], sizeof(out->texts[0]), "%.*s %.*s", (int)got.text_len, got.text,
                 (int)got.calls->arguments_len, got.calls->arguments);
    td_reader_destroy(&reader);
    return has_memory ? TANDEM_OK : TANDEM_E_NO_MEMORY;
}

static tandem_status run_reply(outcome *out)
{
    static const char template[] =
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<c>{{ c.function.name }}"
        "{% for k, v in c.function.arguments.items() %}<k>{{ k }}</k>{{ v }}</v>{% endfor %}</c>"
        "{% endfor %}|{% endfor %}{# <think> #}";
    static const tandem_tool tool = {.name = "f", .parameters = "{\"properties\": {\"a\": {}}}"};
    tandem_reply_params params = {sizeof(params), "", .tools = &tool, .tool_count = 1};
    tandem_chat *chat = NULL;
    tandem_syntax *syntax = NULL;
    tandem_reply_rules *rules = NULL;
    tandem_error *err = &out->err;
    bool has_failed = tandem_chat_create(NULL, "t", template, strlen(template), &chat, err) ||
                      tandem_syntax_learn(chat, NULL, &syntax, err) ||
                      tandem_reply_rules_create(syntax, &params, &rules, err);
    tandem_status status = has_failed ? err->status : read_reply(rules, out);
    if (!status) {
        assert_string_equal(out->texts[0], "So {\"a\": [true]}");
        snprintf(out->texts[1], sizeof(out->texts[1]), "%zu",
                 strlen(tandem_reply_rules_grammar(rules)));
    }
    tandem_reply_rules_destroy(rules);
    tandem_syntax_destroy(syntax);
    tandem_chat_destroy(chat);
    return status;
}

static int lowest_free_descriptor(void)
{
    int descriptor = dup(0);
    close(descriptor);
    return descriptor;
}

static void fail_each_allocation(tandem_status (*run)(outcome *))
{
    static outcome usual, got;
    usual = (outcome){0};
    CHECK(run(&usual) == TANDEM_OK, "%s", usual.err.message);
    int descriptor = lowest_free_descriptor();
    long call = 0, errors = 0;
    for (bool was_reached = true; was_reached;) {
        long blocks_before = blocks;
        got = (outcome){0};
        countdown = ++call;
        tandem_status status = run(&got);
        was_reached = atomic_exchange(&countdown, 0) <= 0;
        errors += status != TANDEM_OK;
        CHECK(status == TANDEM_OK ? memcmp(got.texts, usual.texts, sizeof(usual.texts)) == 0
                                  : was_reached && status == TANDEM_E_NO_MEMORY,
              "call %ld: %d %s", call, status, got.err.message);
        CHECK(blocks <= blocks_before && mapped_bytes == 0 &&
                  lowest_free_descriptor() == descriptor,
              "call %ld leaks %ld blocks: %s", call, blocks - blocks_before, got.err.message);
    }
    print_message("%ld allocations, of which %ld gave an error\n", call - 1, errors);
    assert_true(errors > 200);
}

static void test_every_allocation_may_fail(void **state)
{
    (void)state;
    fail_each_allocation(run_all);
    assert_true(most_submissions > 50);
    fail_each_allocation(run_reply);
}

int main(int argc, char **argv)
{
    may_fail = true;
    path = argc > 1 ? argv[1] : test_model();
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
