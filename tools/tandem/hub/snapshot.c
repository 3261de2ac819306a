#include "hub/snapshot.h"

#include "common/cli.h"

#define MAX_MODULES 32

static json_t *load(const hub_cache *cache, const char *commit, const char *file)
{
    return json_load_file(hub_cache_file(cache, commit, file).text, JSON_DECODE_INT_AS_REAL, NULL);
}

static void put(json_t *listing, const char *name)
{
    if (json_object_set_new_nocheck(listing, name, json_true()) != 0)
        cli_out_of_memory();
}

/* The transformer's own path is empty, which is not safe, and so adds nothing. Whoever opens the
 * model judges a list that is damaged. */
static void put_module_files(json_t *files, const json_t *modules)
{
    static const char *const names[] = {"config.json", "model.safetensors"};
    for (size_t i = 0; i < json_array_size(modules) && i < MAX_MODULES; i++) {
        const char *path = json_string_value(json_object_get(json_array_get(modules, i), "path"));
        for (size_t j = 0; path && j < sizeof(names) / sizeof(names[0]); j++) {
            hub_text name = hub_format("%s/%s", path, names[j]);
            if (hub_is_safe_path(name.text))
                put(files, name.text);
        }
    }
}

json_t *hub_snapshot_side_files(const hub_cache *cache, const char *commit, bool with_weights)
{
    json_t *files = json_object();
    for (const char *const *name = hub_side_files; *name; name++)
        put(files, *name);
    json_t *modules = with_weights ? load(cache, commit, HUB_MODULES) : NULL;
    put_module_files(files, modules);
    json_decref(modules);
    return files;
}

bool hub_snapshot_complete(const hub_cache *cache, const char *commit, json_t *listing,
                           hub_choice *choice, tandem_error *err)
{
    if (*choice->entry.text)
        return true;
    bool with_weights = choice->has_index || json_object_size(choice->weights);
    json_t *side_files = hub_snapshot_side_files(cache, commit, with_weights), *value;
    const char *name;
    json_object_foreach (side_files, name, value) {
        if (json_object_get(listing, name) && !json_object_get(choice->others, name))
            put(choice->others, name);
    }
    json_decref(side_files);
    if (!choice->has_index)
        return true;
    json_t *index = load(cache, commit, HUB_INDEX);
    bool added = hub_choose_shards(listing, index, choice, err);
    json_decref(index);
    return added;
}
