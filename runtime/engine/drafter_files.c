#include "engine/drafter_files.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "engine/model.h"
#include "engine/setup.h"
#include "formats/gguf.h"
#include "model/mtp.h"

#define HEAD_PREFIX "mtp-"
#define GGUF_SUFFIX ".gguf"

/* The search of a folder for the head of one model. */
typedef struct search {
    const char *model_name;
    size_t best_shared; /* the characters that the best head's name shares with the model's */
    td_path best;
} search;

/* The length of a GGUF's name without its suffix, or a last part such as -Q8_0 or -BF16. */
static size_t stem_length(const char *name)
{
    const char *dash = strrchr(name, '-');
    size_t letters = dash ? strspn(dash + 1, "BFIMPQXbfimpqx") : 0;
    if (letters && isdigit((unsigned char)dash[1 + letters]))
        return (size_t)(dash - name);
    return strlen(name) - strlen(GGUF_SUFFIX);
}

/* A head may have another quantisation than its model, but the same one is preferred. */
static void consider(void *user, const char *file_name)
{
    search *s = user;
    const char *suffix = strrchr(file_name, '.');
    if (strncmp(file_name, HEAD_PREFIX, strlen(HEAD_PREFIX)) != 0 || !suffix ||
        strcmp(suffix, GGUF_SUFFIX) != 0)
        return;
    const char *name = file_name + strlen(HEAD_PREFIX);
    size_t stem = stem_length(name), shared = 0;
    while (name[shared] && name[shared] == s->model_name[shared])
        shared++;
    if (shared < stem || isalnum((unsigned char)s->model_name[stem]) || shared < s->best_shared ||
        (shared == s->best_shared && strcmp(file_name, s->best.text) > 0))
        return;
    s->best_shared = shared;
    snprintf(s->best.text, sizeof(s->best.text), "%s", file_name);
}

static bool find_head_beside(const char *model_path, td_path *out)
{
    const char *slash = strrchr(model_path, '/');
    search s = {.model_name = slash ? slash + 1 : model_path};
    td_path folder;
    snprintf(folder.text, sizeof(folder.text), "%.*s", (int)(s.model_name - model_path),
             model_path);
    td_folder_list(slash ? folder.text : ".", consider, &s);
    *out = slash ? td_path_join(folder.text, s.best.text) : s.best;
    return s.best_shared > 0;
}

static tandem_status take_head(const td_model *model, td_drafter_files *out, tandem_error *err)
{
    const char *path = out->checkpoint->path.text;
    tandem_status status = td_mtp_create(out->checkpoint, model, &out->network, err);
    td_gguf_drop_arrays(out->checkpoint);
    if (status || out->network)
        return status;
    return td_fail(err, TANDEM_E_INVALID, "%s has no MTP head for a model of %u layers, as %s is",
                   path, model->spec.layer_count, model->path);
}

tandem_status td_open_mtp_head(const td_model *model, td_drafter_files *out, tandem_error *err)
{
    *out = (td_drafter_files){0};
    if (!model->checkpoint) /* it was made from a spec */
        return TANDEM_OK;
    td_path beside;
    TD_TRY(td_mtp_create(model->checkpoint, model, &out->network, err));
    if (out->network || !model->checkpoint->is_gguf || !find_head_beside(model->path, &beside))
        return TANDEM_OK;
    TD_TRY(td_checkpoint_open(beside.text, &out->checkpoint, err));
    return take_head(model, out, err);
}

tandem_status td_open_drafter(const char *path, const td_model *model, td_drafter_files *out,
                              tandem_error *err)
{
    *out = (td_drafter_files){0};
    TD_TRY(td_checkpoint_open(path, &out->checkpoint, err));
    if (out->checkpoint->is_gguf && !td_checkpoint_find(out->checkpoint, "blk.0.attn_norm.weight"))
        return take_head(model, out, err);
    tandem_status status = td_model_create(out->checkpoint, &out->network, err);
    td_gguf_drop_arrays(out->checkpoint);
    return status;
}

void td_drafter_files_close(td_drafter_files *files)
{
    td_free(files->network);
    td_checkpoint_close(files->checkpoint);
    *files = (td_drafter_files){0};
}

static bool is_ordinary(const td_vocab *vocab, uint32_t id)
{
    return id < vocab->count &&
           (vocab->tokens[id].kind == TD_TOKEN_NORMAL || vocab->tokens[id].kind == TD_TOKEN_BYTE);
}

/* The first id that is an ordinary token in either and differs in the other, or TD_NONE. */
static uint32_t first_difference(const td_vocab *a, const td_vocab *b)
{
    for (uint32_t id = 0; id < TD_MAX(a->count, b->count); id++) {
        if (!is_ordinary(a, id) && !is_ordinary(b, id))
            continue;
        if (id >= TD_MIN(a->count, b->count))
            return id;
        const td_token *x = &a->tokens[id], *y = &b->tokens[id];
        if (x->length != y->length ||
            memcmp(td_vocab_bytes(a, x), td_vocab_bytes(b, y), x->length) != 0)
            return id;
    }
    return TD_NONE;
}

tandem_status td_check_draft_vocabulary(const tandem_model *model,
                                        const tandem_engine_params *params, tandem_error *err)
{
    if (td_draft_mode_of(params->draft) != TD_DRAFT_MODEL)
        return TANDEM_OK;
    tandem_model *drafter;
    tandem_status status = tandem_model_open_text(params->draft, &drafter, err);
    if (status)
        return td_context(err, status,
                          TD_PARAM(draft) " takes auto, none, lookup, mtp or a model's path");
    const td_vocab *own = &model->tokenizer->vocab, *other = &drafter->tokenizer->vocab;
    uint32_t id = first_difference(own, other);
    if (id != TD_NONE)
        status = td_fail(err, TANDEM_E_INVALID,
                         "%s cannot draft for %s, since their vocabularies (of %u and %u tokens) "
                         "differ at token %u; use a smaller model of the same family",
                         params->draft, model->checkpoint->path.text, other->count, own->count, id);
    tandem_model_close(drafter);
    return status;
}
