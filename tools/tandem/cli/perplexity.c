/* `tandem perplexity`, by llama.cpp's method, so that figures compare: the text is cut into chunks
 * that are read apart, and each one's second half is scored. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/engine_flags.h"
#include "common/model.h"
#include "common/result.h"

#define DEFAULT_CHUNK_TOKENS 512U
#define FEWEST_CHUNK_TOKENS 8U
#define CHUNKS_IN_FLIGHT 8U

typedef struct perplexity_options {
    cli_engine_options engine;
    uint32_t chunks;
    bool json;
} perplexity_options;

#define AT(field) offsetof(perplexity_options, field)

static const cli_flag flags[] = {
    {"--chunks", "N", cli_store_u32, AT(chunks), 1, CLI_MANY, "score only the first N (all)"},
    {"--json", NULL, cli_store_switch, AT(json), 0, 0, "print JSON"},
    {0},
};

/* Of the negative log-probabilities. */
typedef struct sums {
    double count, total, squares;
} sums;

typedef struct scoring {
    tandem_tokens tokens;
    uint32_t chunk_tokens;
    size_t chunk_count;
    sums *chunks; /* kept apart, so that the order in which they finish cannot change the result */
} scoring;

/* Every chunk starts with the token that the model wants first, if there is one. */
static tandem_status mark_chunks(const tandem_model *model, scoring *s, tandem_error *err)
{
    tandem_tokens marked, bare = {0};
    tandem_status status = tandem_model_tokenize(model, "", 0, 0, &marked, err);
    if (!status)
        status = tandem_model_tokenize(model, "", 0, TANDEM_TOKENIZE_NO_BOS, &bare, err);
    for (size_t i = 0; !status && marked.count > bare.count && i < s->chunk_count; i++)
        s->tokens.ids[i * s->chunk_tokens] = marked.ids[0];
    tandem_tokens_free(&marked);
    tandem_tokens_free(&bare);
    return status;
}

static int read_chunks(const tandem_model *model, const char *path, uint32_t most, scoring *s)
{
    cli_text text;
    if (!cli_read_text(path, &text))
        return CLI_FAILED;
    text.size -= text.size && text.data[text.size - 1] == '\n';
    tandem_error err;
    tandem_status status = tandem_model_tokenize(model, text.size ? text.data : "", text.size,
                                                 TANDEM_TOKENIZE_NO_SPECIAL, &s->tokens, &err);
    free(text.data);

    s->chunk_count = s->tokens.count / s->chunk_tokens;
    s->chunk_count = most && most < s->chunk_count ? most : s->chunk_count;
    if (status || mark_chunks(model, s, &err))
        return cli_fail(CLI_FAILED, "%s: %s", path, err.message);
    if (s->chunk_count == 0)
        return cli_fail(CLI_FAILED,
                        "%s: it has %zu tokens, and a chunk needs %u; give more text or a lower "
                        "--context",
                        path, s->tokens.count, s->chunk_tokens);
    s->chunks = cli_calloc(s->chunk_count, sizeof(sums));
    return CLI_DONE;
}

static tandem_status submit_chunk(tandem_engine *engine, const scoring *s, size_t index,
                                  tandem_error *err)
{
    tandem_request_params request = {
        .size = sizeof(request),
        .prompt = s->tokens.ids + index * s->chunk_tokens,
        .prompt_len = s->chunk_tokens,
        .max_tokens = 1,
        .prompt_logprobs_from = s->chunk_tokens / 2 + 1,
        .user = &s->chunks[index],
    };
    tandem_request_id id;
    return tandem_engine_submit(engine, &request, &id, err);
}

static tandem_status score_chunks(tandem_engine *engine, const scoring *s, tandem_error *err)
{
    for (size_t submitted = 0, finished = 0; finished < s->chunk_count;) {
        const tandem_event *event;
        bool has_room = submitted < s->chunk_count && submitted < finished + CHUNKS_IN_FLIGHT;
        tandem_status status = has_room ? submit_chunk(engine, s, submitted++, err)
                                        : tandem_engine_poll(engine, -1, &event, err);
        if (status)
            return status;
        if (has_room)
            continue;
        if (event->error) {
            *err = *event->error;
            return err->status;
        }
        sums *chunk = event->user;
        for (size_t i = 0; i < event->prompt_logprob_count; i++) {
            double loss = -event->prompt_logprobs[i].logprob;
            *chunk = (sums){chunk->count + 1, chunk->total + loss, chunk->squares + loss * loss};
        }
        finished += event->finish != TANDEM_FINISH_NONE;
        if (isatty(STDERR_FILENO))
            fprintf(stderr, finished < s->chunk_count ? "\rchunk %zu of %zu" : "\r\033[K", finished,
                    s->chunk_count);
    }
    return TANDEM_OK;
}

static int report(const scoring *s, bool json)
{
    sums all = {0};
    for (const sums *chunk = s->chunks; chunk < s->chunks + s->chunk_count; chunk++)
        all = (sums){all.count + chunk->count, all.total + chunk->total,
                     all.squares + chunk->squares};
    double mean = all.total / all.count, perplexity = exp(mean);
    double error =
        perplexity * sqrt(fmax(all.squares / all.count - mean * mean, 0) / (all.count - 1));
    if (!isfinite(perplexity + error))
        return cli_fail(CLI_FAILED, "the perplexity is not a number; the model may be damaged");
    if (json)
        cli_print_json(json_pack("{sfsfsIsIsI}", "perplexity", perplexity, "standard_error", error,
                                 "chunks", (json_int_t)s->chunk_count, "context",
                                 (json_int_t)s->chunk_tokens, "scored_tokens",
                                 (json_int_t)all.count),
                       stdout);
    else
        printf("perplexity %.4f +/- %.4f, over %.0f tokens in %zu chunks of %u\n", perplexity,
               error, all.count, s->chunk_count, s->chunk_tokens);
    return CLI_DONE;
}

static int run_perplexity(const tandem_model *model, const perplexity_options *options, scoring *s)
{
    tandem_engine_params params = options->engine.params;
    params.context = s->chunk_tokens + 1; /* a request needs room to generate */
    params.max_running = CHUNKS_IN_FLIGHT;
    tandem_engine *engine;
    tandem_error err;
    if (tandem_engine_create(model, &params, &engine, &err))
        return cli_fail_engine(&err);
    tandem_status status = score_chunks(engine, s, &err);
    tandem_engine_destroy(engine);
    return status ? cli_fail(CLI_FAILED, "%s", err.message) : report(s, options->json);
}

static int perplexity_main(int argc, char **argv)
{
    perplexity_options options = {0};
    cli_flag_group groups[] = {{flags, &options}, cli_engine_flags(&options.engine), {0}};
    const char *operands[2];
    int status;
    if (!cli_parse(&cli_perplexity_command, groups, argc, argv, operands, &status))
        return status;
    options.engine.params.draft = "none"; /* it generates nothing */
    if (!cli_engine_settle(&options.engine))
        return CLI_USAGE;
    uint32_t context = options.engine.params.context;
    scoring s = {.chunk_tokens = context ? context : DEFAULT_CHUNK_TOKENS};
    if (s.chunk_tokens < FEWEST_CHUNK_TOKENS)
        return cli_fail(CLI_USAGE, "--context must be at least %u here", FEWEST_CHUNK_TOKENS);

    tandem_model *model = cli_model_open(operands[0]);
    status = model ? read_chunks(model, operands[1], options.chunks, &s) : CLI_FAILED;
    if (status == CLI_DONE)
        status = run_perplexity(model, &options, &s);
    free(s.chunks);
    tandem_tokens_free(&s.tokens);
    tandem_model_close(model);
    return status;
}

const cli_command cli_perplexity_command = {
    .name = "perplexity",
    .operands = "MODEL FILE",
    .summary = "Score a text, as llama-perplexity does",
    .details =
        "The text is cut into chunks of --context tokens (512 here, not the model's figure), and\n"
        "the second half of each is scored. FILE may be - for stdin.\n\n"
        "Examples:\n"
        "  tandem perplexity model.gguf wiki.test.raw\n"
        "  tandem perplexity model.gguf book.txt --chunks 20 --kv-type q8_0 --json\n",
    .main = perplexity_main,
};
