#include "cli/settings_hash.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/hash.h"
#include "common/input.h"

/* A model is too large to read twice, so it is known by its size and by samples from all over. */
#define SAMPLES 64
#define SAMPLE_BYTES 4096

static uint64_t add_text(uint64_t hash, const char *text)
{
    return text ? cli_hash(hash, text, strlen(text)) : cli_mix(hash + 1);
}

static uint64_t hash_file(int folder, const char *name)
{
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return 0;
    off_t size = lseek(file, 0, SEEK_END);
    uint64_t hash = (uint64_t)size;
    for (off_t i = 0; i < SAMPLES; i++) {
        char sample[SAMPLE_BYTES];
        ssize_t got = pread(file, sample, sizeof(sample), size * i / SAMPLES);
        hash = cli_hash(hash, sample, got > 0 ? (size_t)got : 0);
    }
    close(file);
    return hash;
}

/* Other files may come and go, such as the batch's own. */
static bool is_part_of_model(const char *name)
{
    static const char *const patterns[] = {
        "*.safetensors",           "*.gguf",         "*config.json", "tokenizer.json",
        "special_tokens_map.json", "chat_template.*"};
    for (size_t i = 0; i < sizeof(patterns) / sizeof(patterns[0]); i++) {
        if (fnmatch(patterns[i], name, FNM_PERIOD) == 0)
            return true;
    }
    return false;
}

/* A sum, since a folder lists its files in no set order. */
static uint64_t hash_model_in(DIR *folder)
{
    uint64_t sum = 0;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (is_part_of_model(entry->d_name))
            sum += hash_file(dirfd(folder), entry->d_name);
    }
    return sum;
}

/* What a file or a model's folder holds. Anything else, such as an hf: name, is its own text. */
static uint64_t add_source(uint64_t hash, const char *name)
{
    struct stat info;
    if (name && stat(name, &info) == 0 && S_ISREG(info.st_mode))
        return cli_mix(hash + hash_file(AT_FDCWD, name));
    DIR *folder = name ? opendir(name) : NULL;
    if (!folder)
        return add_text(hash, name);
    hash = cli_mix(hash + hash_model_in(folder));
    closedir(folder);
    return hash;
}

uint32_t cli_settings_hash(const cli_options *options)
{
    const tandem_request_params *p = &options->request;
    char numbers[256];
    snprintf(numbers, sizeof(numbers), "%u %.9g %u %.9g %.9g %u %" PRIu64 " %d %d %d %d %d %d %d",
             p->max_tokens, (double)p->temperature, p->top_k, (double)p->top_p, (double)p->min_p,
             p->logprobs, p->seed, options->has_seed, options->has_temperature, options->has_top_k,
             options->has_top_p, options->has_min_p, p->ignore_eos, options->raw);
    uint64_t hash = add_text(0, numbers);
    hash = add_source(hash, options->model);
    hash = add_source(hash, options->engine.chat_template);
    hash = add_text(hash, options->engine.params.quantize);
    hash = add_text(hash, options->engine.params.kv_type ? options->engine.params.kv_type : "f16");
    hash = add_text(hash, options->template_variables);
    hash = add_text(hash, options->system);
    for (size_t i = 0; i < p->stop_count; i++)
        hash = add_text(hash, p->stop[i]);
    return (uint32_t)hash;
}
