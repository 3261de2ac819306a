#include "jinja/jinja.h"

#include <string.h>

#include "jinja/eval.h"
#include "jinja/json.h"

struct td_jinja {
    jinja_block *blocks;
    jinja_node *body;
    jinja_list names;
    size_t size;
    char source[];
};

/* As Jinja2 does: any line end becomes LF, and the last one is dropped. */
static size_t copy_lines(char *to, const char *source, size_t size)
{
    size_t length = 0;
    for (size_t at = 0; at < size; at++) {
        if (source[at] != '\n' || at == 0 || source[at - 1] != '\r')
            to[length++] = (char)(source[at] == '\r' ? '\n' : source[at]);
    }
    if (length && to[length - 1] == '\n')
        to[--length] = '\0';
    return length;
}

static void parse(jinja_run *r, void *context)
{
    td_jinja *jinja = context;
    jinja_string source = jinja_string_of(jinja->source, jinja->size);
    for (size_t at = 0; at < source.size;) {
        r->at = (uint32_t)at;
        if (jinja_char_next(&source, &at) <= 0)
            jinja_fail(r, "this is not UTF-8 text (byte 0x%02x); save the template as UTF-8",
                       (unsigned char)source.data[r->at]);
    }
    jinja->body = jinja_parse(r, source.size, &jinja->names);
}

tandem_status td_jinja_parse(const char *source, size_t size, td_jinja **out, tandem_error *err)
{
    *out = NULL;
    if (size > TD_JINJA_MAX_SOURCE_BYTES)
        return td_fail(err, TANDEM_E_FORMAT, "it has %s, and a template may have %s",
                       td_size(size).text, td_size(TD_JINJA_MAX_SOURCE_BYTES).text);
    td_jinja *jinja = td_zalloc(sizeof(*jinja) + size + 1);
    if (!jinja)
        return td_fail_no_memory(err);
    jinja->size = copy_lines(jinja->source, source, size);

    jinja_run r = {.limits = TD_JINJA_LIMITS, .source = jinja->source, .err = err};
    tandem_status status = jinja_protect(&r, parse, jinja);
    jinja->blocks = r.blocks;
    if (!status) {
        *out = jinja;
        return TANDEM_OK;
    }
    td_jinja_destroy(jinja);
    status = status == TANDEM_E_NO_MEMORY ? status : TANDEM_E_FORMAT; /* a limit too */
    if (err)
        err->status = status;
    return status;
}

void td_jinja_destroy(td_jinja *jinja)
{
    if (!jinja)
        return;
    jinja_blocks_free(jinja->blocks);
    td_free(jinja);
}

bool td_jinja_mentions(const td_jinja *jinja, const char *name)
{
    for (size_t i = 0; i < jinja->names.count; i++) {
        if (jinja_string_is(jinja->names.items[i].string, name))
            return true;
    }
    return false;
}

typedef struct rendering {
    const td_jinja *jinja;
    const td_jinja_input *input;
    td_jinja_output *out;
} rendering;

static void set_variables(jinja_run *r, jinja_scope *scope, jinja_value object)
{
    for (size_t i = 0; object.kind == JINJA_DICT && i < object.dict->keys.count; i++)
        jinja_scope_set(r, scope, object.dict->keys.items[i], object.dict->values.items[i]);
}

static void render(jinja_run *r, void *context)
{
    const rendering *job = context;
    jinja_scope *scope = jinja_scope_open(r, NULL);
    set_variables(r, scope, jinja_from_json(r, job->input->own, false, NULL));
    set_variables(r, scope, jinja_from_json(r, job->input->foreign, true, job->input->own_words));
    const jinja_string *text = jinja_capture(r, scope, job->jinja->body).string;

    td_jinja_output *out = job->out;
    if (!td_bytes_reserve(&out->text, text->size + 1) ||
        !td_bytes_append(&out->text, text->data, text->size) ||
        !td_bytes_append(&out->foreign, text->marks, text->size))
        jinja_stop(r, TANDEM_E_NO_MEMORY, "out of host memory");
    out->text.data[out->text.size] = '\0';
}

tandem_status td_jinja_render(const td_jinja *jinja, const td_jinja_input *input,
                              td_jinja_output *out, tandem_error *err)
{
    *out = (td_jinja_output){0};
    jinja_run r = {.limits = input->limits, .source = jinja->source, .err = err};
    tandem_status status = jinja_protect(&r, render, &(rendering){jinja, input, out});
    jinja_blocks_free(r.blocks);
    return status;
}
