/* Keys, and the profiles in the cache. */
#include <stdio.h>
#include <string.h>

#include "os/cache.h"
#include "profile/profile.h"

/* A driver's names need not be UTF-8, which JSON must be. */
static void keep_printable(char *text)
{
    for (; *text; text++)
        *text = (char)(*text >= ' ' && *text <= '~' ? *text : '?');
}

/* How many matrices have each format, and then what changes them at load. */
static void describe_formats(const td_subject *subject, char *text, size_t capacity)
{
    const td_model *model = subject->model;
    size_t used = 0;
    for (size_t i = 0; td_format_at(i) && used < capacity; i++) {
        uint32_t matrices = 0;
        for (size_t s = 0; s < model->source_count; s++) {
            const td_strip *strips = model->sources[s].matrices;
            matrices += strips && strips->tensor->format == td_format_at(i);
        }
        if (matrices)
            used += (size_t)snprintf(text + used, capacity - used, "%u %s, ", matrices,
                                     td_format_at(i)->name);
    }
    if (used < capacity)
        snprintf(text + used, capacity - used, "%s%s%sKV %s", subject->quantize ? "loaded as " : "",
                 subject->quantize ? subject->quantize->name : "", subject->quantize ? ", " : "",
                 td_spec_kv_type_name(&model->spec));
}

td_profile_key td_profile_key_of(const td_subject *subject)
{
    const td_device_info *device = subject->device, *cpu = subject->cpu;
    const td_spec *spec = &subject->model->spec;
    td_heads heads = spec->layers[td_first_attending(spec)].attention.heads;
    td_experts experts = td_spec_experts(spec);
    td_profile_key key = {.threads = cpu->threads};
    uint64_t kernels = td_hash_bytes(device->code_hash + device->variants, &device->tuning,
                                     sizeof(device->tuning));
    snprintf(key.device, sizeof(key.device), "%s: %s", device->backend->name, device->name);
    snprintf(key.driver, sizeof(key.driver), "%s; Tandem %s, kernels %08x", device->driver,
             TD_VERSION, (unsigned)kernels);
    snprintf(key.cpu, sizeof(key.cpu), "%s; %.40s", cpu->name, cpu->driver);
    snprintf(key.model, sizeof(key.model),
             "%u layers, width %u, FFN %u, %u/%u heads of %u, %u/%u experts of %u, vocabulary %u",
             spec->layer_count, spec->width, spec->layers[0].ffn.width, heads.count, heads.kv_count,
             heads.dim, experts.picks, experts.count, experts.width, spec->vocab);
    describe_formats(subject, key.formats, sizeof(key.formats));
    keep_printable(key.device);
    keep_printable(key.driver);
    keep_printable(key.cpu);
    return key;
}

/* The driver is not in the name, so a new one's profile replaces the old one's. */
td_path td_profile_path(const td_profile_key *key)
{
    uint64_t hash = td_hash_text(td_hash_text(key->threads, key->device), key->cpu);
    hash = td_hash_text(td_hash_text(hash, key->model), key->formats);
    char name[48];
    snprintf(name, sizeof(name), "profiles/%016" PRIx64 ".json", hash);
    return td_cache_path(name);
}

tandem_status td_profile_load(const td_subject *subject, td_profile *out, tandem_error *err)
{
    td_profile_key key = td_profile_key_of(subject);
    td_path path = td_profile_path(&key);
    if (!td_path_exists(path.text))
        return td_fail(err, TANDEM_E_IO, "there is no profile yet");
    if (td_profile_read(path.text, out, err))
        return TANDEM_E_FORMAT;
    const char *difference = td_profile_key_difference(&key, &out->key);
    if (difference)
        return td_fail(err, TANDEM_E_FORMAT, "%s was measured with another %s", path.text,
                       difference);
    return TANDEM_OK;
}
