#include "server/core/format.h"

#include <string.h>

#include "server/core/body.h"
#include "server/core/values.h"

/* A field that a body has. */
typedef struct given {
    json_t *body, *value;
    const char *path;
    const char *schema_path; /* of an object that has a "schema" */
} given;

/* Has the body own what is made of a field, under a name that no client's field is left with. */
static void keep(const given *g, json_t *made)
{
    srv_set(g->body, "$format", made);
}

/* An object with a "type", and perhaps a "schema" and "strict". */
static bool read_typed(const given *g, srv_shape *shape, srv_fault *fault)
{
    const json_t *type = json_object_get(g->value, "type");
    shape->is_json = !srv_is(type, "text");
    shape->schema = json_object_get(g->value, "schema");
    shape->schema_path = g->schema_path;
    shape->is_strict = json_is_true(json_object_get(g->value, "strict"));
    if (shape->schema && !shape->is_json)
        return srv_refuse(fault, g->schema_path, "needs the type to be json_schema");
    return shape->schema || !srv_is(type, "json_schema") ||
           srv_refuse(fault, g->schema_path, "is required");
}

/* Anthropic promises that the schema is followed. */
static bool read_promised(const given *g, srv_shape *shape, srv_fault *fault)
{
    bool is_read = read_typed(g, shape, fault);
    shape->is_strict = true;
    return is_read;
}

/* OpenAI has the schema one level down, and llama.cpp beside the type. */
static bool read_response_format(const given *g, srv_shape *shape, srv_fault *fault)
{
    const json_t *details = json_object_get(g->value, "json_schema");
    if (!details && json_object_get(g->value, "schema"))
        return read_typed(g, shape, fault);
    const json_t *type = json_object_get(g->value, "type");
    if (srv_is(type, "json_schema") != (details != NULL))
        return srv_refuse(fault, "response_format.json_schema",
                          "must be given just where the type is json_schema");
    shape->is_json = !srv_is(type, "text");
    shape->schema = json_object_get(details, "schema");
    shape->schema_path = "response_format.json_schema.schema";
    shape->is_strict = json_is_true(json_object_get(details, "strict"));
    return true;
}

/* A schema, or the text of one. */
static bool read_schema(const given *g, srv_shape *shape, srv_fault *fault)
{
    shape->is_json = true;
    shape->schema = g->value;
    shape->schema_path = g->path;
    if (!json_is_string(g->value))
        return true;
    shape->schema = srv_body_load(srv_text_of(g->value), fault);
    if (!shape->schema)
        return srv_refuse(fault, g->path, "must be a schema, or the JSON of one");
    keep(g, shape->schema);
    return true;
}

/* A schema, Ollama's "json", or vLLM's true. */
static bool read_json_or_schema(const given *g, srv_shape *shape, srv_fault *fault)
{
    if (json_is_object(g->value))
        return read_schema(g, shape, fault);
    shape->is_json = json_is_true(g->value) || srv_is(g->value, "json");
    return shape->is_json || srv_refuse(fault, g->path, "must be json, or a schema");
}

static bool read_regex(const given *g, srv_shape *shape, srv_fault *fault)
{
    (void)fault;
    shape->answer = srv_pack("{sO}", "pattern", g->value);
    keep(g, shape->answer);
    return true;
}

static bool read_gbnf(const given *g, srv_shape *shape, srv_fault *fault)
{
    (void)fault;
    shape->answer = srv_pack("{sO}", "gbnf", g->value);
    keep(g, shape->answer);
    return true;
}

static bool read_choice(const given *g, srv_shape *shape, srv_fault *fault)
{
    for (size_t i = 0; i < json_array_size(g->value); i++) {
        if (!json_is_string(json_array_get(g->value, i)))
            return srv_refuse(fault, g->path, "must be a list of strings");
    }
    shape->answer = srv_pack("{sO}", "any_of", g->value);
    keep(g, shape->answer);
    return true;
}

static const struct {
    const char *path, *schema_path;
    bool (*read)(const given *g, srv_shape *shape, srv_fault *fault);
} fields[] = {
    {"response_format", "response_format.schema", read_response_format},
    {"text.format", "text.format.schema", read_typed},
    {"output_config.format", "output_config.format.schema", read_promised},
    {"output_format", "output_format.schema", read_promised},
    {"format", NULL, read_json_or_schema},
    {"json_schema", NULL, read_schema},
    {"structured_outputs.json", NULL, read_schema},
    {"structured_outputs.json_object", NULL, read_json_or_schema},
    {"structured_outputs.regex", NULL, read_regex},
    {"structured_outputs.choice", NULL, read_choice},
    {"structured_outputs.grammar", NULL, read_gbnf},
    {"grammar", NULL, read_gbnf},
    {"guided_grammar", NULL, read_gbnf},
    {"guided_json", NULL, read_schema},
    {"guided_regex", NULL, read_regex},
    {"guided_choice", NULL, read_choice},
};

/* The path has one dot at most. */
static json_t *value_at(const json_t *body, const char *path)
{
    size_t length = strcspn(path, ".");
    json_t *value = json_object_getn(body, path, length);
    return path[length] ? json_object_get(value, path + length + 1) : value;
}

bool srv_format_read(srv_request *request, srv_shape *shape, srv_fault *fault)
{
    const char *first = NULL;
    for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); i++) {
        given g = {request->body, value_at(request->body, fields[i].path), fields[i].path,
                   fields[i].schema_path};
        if (!g.value || json_is_false(g.value) || srv_is(g.value, "")) /* front ends' none */
            continue;
        if (first)
            return srv_refuse(fault, g.path, "cannot go with %s", first);
        if (!fields[i].read(&g, shape, fault))
            return false;
        if (shape->is_json || shape->answer)
            request->grammar_field = first = g.path;
    }
    return true;
}
