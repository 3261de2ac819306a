#include "hub/choose.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/cli.h"
#include "hub/name.h"

#define EXTENSION ".gguf"
#define PART_FORM "-#####-of-#####" EXTENSION

const char *const hub_side_files[] = {"config.json",
                                      "generation_config.json",
                                      "tokenizer.json",
                                      "tokenizer_config.json",
                                      "special_tokens_map.json",
                                      "chat_template.jinja",
                                      "chat_template.json",
                                      "additional_chat_templates/tool_use.jinja",
                                      HUB_MODULES,
                                      "sentence_bert_config.json",
                                      "config_sentence_transformers.json",
                                      NULL};

/* Without a QUANT, the first of these that is there. */
static const char *const usual_quants[] = {"Q4_K_M", "Q4_0", "Q5_K_M", "Q6_K",
                                           "Q8_0",   "BF16", "F16"};

/* How likely a name is to be that of a companion: a file that goes beside a model. Publishers put
 * the words below in models' names too, as in Qwen-MTP-Q4_K_M.gguf, where they make a file only
 * the second choice. */
typedef enum suspicion {
    PLAIN,
    MAY_BE_COMPANION,
    IS_COMPANION,
} suspicion;

static const struct {
    const char *word;
    suspicion at_start, elsewhere; /* in the file's own name */
} companion_words[] = {
    {"mmproj", IS_COMPANION, IS_COMPANION},          {"projector", IS_COMPANION, MAY_BE_COMPANION},
    {"imatrix", IS_COMPANION, MAY_BE_COMPANION},     {"mtp", IS_COMPANION, MAY_BE_COMPANION},
    {"dflash", IS_COMPANION, MAY_BE_COMPANION},      {"draft", IS_COMPANION, MAY_BE_COMPANION},
    {"drafter", IS_COMPANION, MAY_BE_COMPANION},     {"eagle3", IS_COMPANION, MAY_BE_COMPANION},
    {"eagle", MAY_BE_COMPANION, MAY_BE_COMPANION},   {"lora", MAY_BE_COMPANION, MAY_BE_COMPANION},
    {"adapter", MAY_BE_COMPANION, MAY_BE_COMPANION},
};

static bool has(const json_t *listing, const char *name)
{
    return json_object_get(listing, name) != NULL;
}

static bool add(json_t *files, const json_t *listing, const char *name, tandem_error *err)
{
    if (!hub_is_safe_path(name))
        return hub_fail(err, "refusing the file name \"%.200s\", which could lead out of the cache",
                        name);
    if (!has(listing, name))
        return hub_fail(err, "%s is missing", name);
    if (json_object_set_new_nocheck(files, name, json_true()) != 0)
        cli_out_of_memory();
    return true;
}

/* In `form`, "#" stands for a digit. */
static bool ends_with(const char *name, const char *form)
{
    size_t length = strlen(name), count = strlen(form);
    for (size_t i = 0; i < count && count <= length; i++) {
        char c = name[length - count + i];
        if (form[i] == '#' ? !isdigit((unsigned char)c) : c != form[i])
            return false;
    }
    return count <= length;
}

/* The length without the extension, and without the numbers of a split file. */
static size_t stem_length(const char *name)
{
    return strlen(name) - strlen(ends_with(name, PART_FORM) ? PART_FORM : EXTENSION);
}

/* The first part, for any part of a split file. */
static hub_text first_part(const char *name)
{
    if (!ends_with(name, PART_FORM))
        return hub_format("%s", name);
    size_t stem = stem_length(name);
    return hub_format("%.*s-00001%s", (int)stem, name, name + stem + strlen("-00001"));
}

static bool is_gguf(const char *name)
{
    return strlen(name) <= HUB_MAX_FILE_NAME && ends_with(name, EXTENSION);
}

static suspicion suspicion_of(const char *name)
{
    const char *slash = strrchr(name, '/'), *base = slash ? slash + 1 : name;
    suspicion most = PLAIN;
    for (size_t i = 0; i < sizeof(companion_words) / sizeof(companion_words[0]); i++) {
        const char *word = companion_words[i].word;
        for (const char *at = name; (at = strcasestr(at, word)) != NULL; at++) {
            if ((at > name && isalpha((unsigned char)at[-1])) ||
                isalpha((unsigned char)at[strlen(word)]))
                continue;
            suspicion found =
                at == base ? companion_words[i].at_start : companion_words[i].elsewhere;
            most = found > most ? found : most;
        }
    }
    return most;
}

/* A listing of the GGUF files whose names are under no more suspicion than `most`. */
static json_t *list_ggufs(json_t *listing, suspicion most)
{
    json_t *found = json_object(), *value;
    const char *name;
    json_object_foreach (listing, name, value) {
        if (is_gguf(name) && suspicion_of(name) <= most &&
            json_object_set_new_nocheck(found, name, json_true()) != 0)
            cli_out_of_memory();
    }
    return found;
}

/* The GGUF files to choose among. A `quant` that has a companion's word asks for such a file. */
static json_t *list_candidates(json_t *listing, const char *quant, bool *is_second_best)
{
    if (suspicion_of(quant) != PLAIN)
        return list_ggufs(listing, IS_COMPANION);
    json_t *plain = list_ggufs(listing, PLAIN);
    if (json_object_size(plain))
        return plain;
    json_decref(plain);
    *is_second_best = true;
    return list_ggufs(listing, MAY_BE_COMPANION);
}

/* As a whole word: F16 is not in BF16, nor Q4_0 in Q4_0_8_8. */
static bool mentions(const char *name, const char *quant)
{
    for (const char *at = name; *quant && (at = strcasestr(at, quant)) != NULL; at++) {
        char after = at[strlen(quant)];
        if ((at == name || !isalnum((unsigned char)at[-1])) && strchr("-./", after))
            return true;
    }
    return !*quant;
}

/* A listing of the GGUF files that mention `quant`, each by its first file. A model that is there
 * both whole and split counts once. */
static json_t *find_ggufs(json_t *listing, const char *quant)
{
    json_t *found = json_object(), *value;
    const char *name;
    json_object_foreach (listing, name, value) {
        if (!mentions(name, quant))
            continue;
        hub_text whole = hub_format("%.*s" EXTENSION, (int)stem_length(name), name);
        if (json_object_set_new_nocheck(
                found, has(listing, whole.text) ? whole.text : first_part(name).text,
                json_true()) != 0)
            cli_out_of_memory();
    }
    return found;
}

hub_text hub_last_word(const char *name)
{
    size_t end = stem_length(name), start = end;
    while (start && !strchr("-./", name[start - 1]))
        start--;
    return hub_format("%.*s", (int)(end - start), name + start);
}

/* Each file's stem, or only its last word. */
static hub_text name_options(json_t *ggufs, bool in_full)
{
    hub_text options = {0};
    const char *name;
    json_t *value;
    json_object_foreach (ggufs, name, value) {
        hub_text option =
            in_full ? hub_format("%.*s", (int)stem_length(name), name) : hub_last_word(name);
        options = hub_format("%s%s%s", options.text, *options.text ? ", " : "", option.text);
        if (strlen(options.text) > 700)
            return hub_format("%.700s...", options.text);
    }
    return options;
}

static bool add_parts(hub_choice *choice, const json_t *listing, const char *first,
                      tandem_error *err)
{
    choice->entry = hub_format("%s", first);
    if (!add(choice->weights, listing, first, err))
        return false;
    if (!ends_with(first, PART_FORM))
        return true;
    size_t stem = stem_length(first);
    const char *rest = first + stem + strlen("-00001");
    for (long part = 2, count = strtol(rest + strlen("-of-"), NULL, 10); part <= count; part++) {
        if (!add(choice->weights, listing,
                 hub_format("%.*s-%05ld%s", (int)stem, first, part, rest).text, err))
            return false;
    }
    return true;
}

static json_t *find_usual_ggufs(json_t *listing, bool *is_second_best)
{
    for (size_t i = 0; i < sizeof(usual_quants) / sizeof(usual_quants[0]); i++) {
        json_t *found = find_ggufs(listing, usual_quants[i]);
        if (json_object_size(found))
            return found;
        json_decref(found);
        *is_second_best = true;
    }
    return find_ggufs(listing, "");
}

/* The GGUF files that are not candidates, as the end of a message; empty if there are none. */
static hub_text name_companions(json_t *listing, json_t *candidates)
{
    json_t *rest = list_ggufs(listing, IS_COMPANION), *value;
    const char *name;
    json_object_foreach (candidates, name, value)
        json_object_del(rest, name);
    hub_text names = name_options(rest, true);
    json_decref(rest);
    if (!*names.text)
        return names;
    return hub_format(" (%s: named like a drafter, a projector or another companion of a model, "
                      "so taken only by whole name)",
                      names.text);
}

static bool choose_gguf(json_t *listing, json_t *candidates, const char *quant, hub_choice *out,
                        tandem_error *err)
{
    if (ends_with(quant, EXTENSION) && has(listing, quant))
        return add_parts(out, listing, first_part(quant).text, err);
    json_t *all = find_ggufs(candidates, "");
    json_t *found =
        *quant ? find_ggufs(candidates, quant) : find_usual_ggufs(candidates, &out->is_second_best);
    bool chosen = false;
    if (json_object_size(found) == 1)
        chosen = add_parts(out, listing, json_object_iter_key(json_object_iter(found)), err);
    else if (json_object_size(found) == 0)
        hub_error_set(err, "no GGUF model is %s; after the colon, give one of %s%s", quant,
                      name_options(all, false).text, name_companions(listing, candidates).text);
    else
        hub_error_set(err, "several GGUF files fit; after a colon, give one of %s",
                      name_options(found, true).text);
    json_decref(found);
    json_decref(all);
    return chosen;
}

static bool choose_folder(const json_t *listing, bool with_weights, hub_choice *out,
                          tandem_error *err)
{
    if (!has(listing, "tokenizer.json"))
        return hub_fail(err, "tokenizer.json is missing; look for a GGUF conversion of the model");
    if (with_weights && !has(listing, "config.json"))
        return hub_fail(err, "config.json is missing");
    for (const char *const *name = hub_side_files; *name; name++) {
        if (has(listing, *name))
            add(out->others, listing, *name, err);
    }
    out->has_index = with_weights && has(listing, HUB_INDEX);
    if (out->has_index)
        return add(out->others, listing, HUB_INDEX, err);
    return !with_weights || add(out->weights, listing, "model.safetensors", err);
}

static void explain_no_model(json_t *listing, json_t *candidates, tandem_error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach (listing, name, value) {
        if (fnmatch("*.gguf.part[0-9]*of[0-9]*", name, 0) == 0 ||
            fnmatch("*.gguf-split-[a-z]", name, 0) == 0) {
            hub_error_set(err,
                          "its GGUF files are cut into pieces, such as %.200s; download those "
                          "yourself, and join them with `cat`",
                          name);
            return;
        }
    }
    hub_text companions = name_companions(listing, candidates);
    if (has(listing, "adapter_config.json"))
        hub_error_set(err, "this is a LoRA adapter; look for a model that it is merged into");
    else if (*companions.text)
        hub_error_set(err, "there is no model here%s", companions.text);
    else
        hub_error_set(err, "there are neither GGUF files nor model.safetensors or its index; look "
                           "for a conversion of the model");
}

bool hub_choose(json_t *listing, const char *quant, bool with_weights, hub_choice *out,
                tandem_error *err)
{
    *out = (hub_choice){.weights = json_object(), .others = json_object()};
    json_t *candidates = list_candidates(listing, quant, &out->is_second_best);
    bool has_ggufs =
        json_object_size(candidates) || (ends_with(quant, EXTENSION) && has(listing, quant));
    bool has_weights = has(listing, HUB_INDEX) || has(listing, "model.safetensors");
    bool chosen = false;
    if (has_ggufs && (*quant || !has_weights || !has(listing, "tokenizer.json")))
        chosen = choose_gguf(listing, candidates, quant, out, err);
    else if (*quant && has_weights)
        hub_error_set(err,
                      "there are no GGUF files of the model; leave out :%s, and quantise with "
                      "--quantize",
                      quant);
    else if (!*quant && (has_weights || !with_weights))
        chosen = choose_folder(listing, with_weights, out, err);
    else
        explain_no_model(listing, candidates, err);
    json_decref(candidates);
    return chosen;
}

void hub_choice_free(hub_choice *choice)
{
    json_decref(choice->weights);
    json_decref(choice->others);
}

void hub_suggest_others(json_t *listing, const hub_choice *refused, tandem_error *err)
{
    json_t *candidates = list_candidates(listing, "", &(bool){false});
    json_t *others = find_ggufs(candidates, "");
    json_object_del(others, refused->entry.text);
    if (json_object_size(others))
        hub_error_set(err, "%s (other GGUF files here: %s)", err->message,
                      name_options(others, false).text);
    json_decref(others);
    json_decref(candidates);
}

bool hub_choose_shards(json_t *listing, const json_t *index, hub_choice *choice, tandem_error *err)
{
    json_t *map = json_object_get(index, "weight_map"), *file;
    const char *tensor;
    if (json_object_size(map) == 0)
        return hub_fail(err, HUB_INDEX " is not a JSON object with a \"weight_map\"");
    json_object_foreach (map, tensor, file) {
        if (!json_is_string(file))
            return hub_fail(err, HUB_INDEX " names no file for \"%.200s\"", tensor);
        if (!add(choice->weights, listing, json_string_value(file), err))
            return false;
    }
    return true;
}
