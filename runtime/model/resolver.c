#include "model/resolver.h"

#include <stdio.h>
#include <string.h>

td_tensor_name td_name_of(const td_resolver *r, const td_spelling *spelling, uint32_t layer,
                          uint32_t expert, const char *kind)
{
    char prefix[48], number[16] = "";
    if (spelling->roles[0] < TD_LAYER_ROLES || !r->prefixes.body)
        snprintf(prefix, sizeof(prefix), "%s%u.", r->prefixes.layers,
                 r->prefixes.first_layer + layer);
    else
        snprintf(prefix, sizeof(prefix), "%s",
                 spelling->roles[0] >= TD_ROLE_OUTPUT ? r->prefixes.head : r->prefixes.body);

    const char *text = spelling->name, *joint = "";
    if (text[strlen(text) - 1] != '.') {
        if (strncmp(kind, "weight", strlen("weight")) == 0)
            kind += strlen("weight");
        else
            joint = "_";
    }
    size_t before = strcspn(text, "#");
    if (text[before])
        snprintf(number, sizeof(number), "%u", expert);
    td_tensor_name name;
    snprintf(name.text, sizeof(name.text), "%s%.*s%s%s%s%s", prefix, (int)before, text, number,
             text + before + (text[before] != 0), joint, kind);
    return name;
}

const td_spelling *td_find_spelling(const td_resolver *r, td_role role, uint32_t layer)
{
    const td_spelling *spelling = td_spelling_next(r->config, role, NULL);
    while (spelling && !td_checkpoint_find(r->config->checkpoint,
                                           td_name_of(r, spelling, layer, 0, "weight").text))
        spelling = td_spelling_next(r->config, role, spelling);
    return spelling;
}

void td_refuse_type(td_resolver *r, const td_tensor *tensor, const char *why, const char *remedy)
{
    td_settings *s = &r->config->s;
    if (!s->status)
        s->status = td_fail(s->err, TANDEM_E_UNSUPPORTED, "%s: tensor %s is of type %s, %s %s",
                            tensor->file->path, tensor->name, tensor->type_name, why, remedy);
}

td_tensor_label td_label_of(const td_resolver *r, const td_tensor *tensor)
{
    const char *path = tensor->file->path, *slash = strrchr(path, '/');
    bool is_apart = strcmp(path, r->config->s.path) != 0;
    td_tensor_label label;
    snprintf(label.text, sizeof(label.text), "%s%s%.120s", tensor->name, is_apart ? " of " : "",
             !is_apart ? ""
             : slash   ? slash + 1
                       : path);
    return label;
}

/* The other settings that bear on a side which this one gives. */
static const td_key companions[TD_KEYS][2] = {
    [TD_KEY_HEADS] = {TD_KEY_KV_HEADS, TD_KEY_HEAD_DIM},
    [TD_KEY_KV_HEADS] = {TD_KEY_HEADS, TD_KEY_HEAD_DIM},
    [TD_KEY_KEY_HEADS] = {TD_KEY_KEY_DIM, TD_KEY_VALUE_DIM},
    [TD_KEY_VALUE_HEADS] = {TD_KEY_KEY_HEADS, TD_KEY_VALUE_DIM},
    [TD_KEY_TABLE_WIDTH] = {TD_KEY_LAYERS, TD_KEY_WIDTH},
};

static void check_side(td_resolver *r, const td_tensor *tensor, size_t axis, td_side side)
{
    td_config *c = r->config;
    if (tensor->shape[axis] == side.size)
        return;
    if (side.key == TD_KEYS) {
        td_settings_fail(&c->s, TANDEM_E_FORMAT, "tensor %s has too many dimensions",
                         td_label_of(r, tensor).text);
        return;
    }
    char heads[3 * sizeof(td_key_name)] = "";
    const td_key *others = companions[side.key];
    if (others[0] != others[1])
        snprintf(heads, sizeof(heads), ", with \"%s\" and \"%s\",",
                 td_config_key(c, others[0]).text, td_config_key(c, others[1]).text);
    td_settings_fail(&c->s, TANDEM_E_FORMAT,
                     "tensor %s has a side of %" PRIu64 " where \"%s\"%s gives %u",
                     td_label_of(r, tensor).text, tensor->shape[axis],
                     td_config_key(c, side.key).text, heads, side.size);
}

void td_mark_used(td_resolver *r, const td_tensor *tensor)
{
    r->used[tensor - (const td_tensor *)r->config->checkpoint->tensors.data] = true;
}

const td_tensor *td_take(td_resolver *r, td_tensor_name name, td_role_shape shape,
                         const td_reason *why)
{
    const td_tensor *tensor = td_checkpoint_find(r->config->checkpoint, name.text);
    if (!tensor) {
        td_settings_fail(&r->config->s, TANDEM_E_FORMAT, "tensor %s is missing%s", name.text,
                         why->text);
        return NULL;
    }

    td_mark_used(r, tensor);
    if (!tensor->format && strcmp(tensor->type_name, "F8_E4M3") == 0) {
        td_refuse_type(r, tensor, "in rows that are no multiple of 64;",
                       "use another quantisation");
    } else if (!tensor->format) {
        char supported[320];
        td_format_names(supported, sizeof(supported));
        td_refuse_type(r, tensor, "which is not supported; use a file with only", supported);
    }
    check_side(r, tensor, 0, shape.cols);
    check_side(r, tensor, 1, shape.rows);
    check_side(r, tensor, 2, shape.experts);
    check_side(r, tensor, 3, (td_side){1, TD_KEYS});
    return tensor;
}
