#include "server/shape.h"

#include <stdio.h>
#include <string.h>

#include "common/cli.h"
#include "server/values.h"

#define MAX_TOOLS 128

typedef struct shaping {
    srv_request *order;
    const srv_call_form *form;
    srv_fault *fault;
    const json_t *tools;
    bool is_allowed[MAX_TOOLS], may_call, must_call;
} shaping;

static json_t *function_of(const json_t *tool)
{
    return json_object_get(tool, "function");
}

static const json_t *name_of(const json_t *tool)
{
    return json_object_get(function_of(tool), "name");
}

typedef struct path {
    char text[64];
} path;

static path path_of(const shaping *s, size_t tool, const char *field)
{
    path p;
    snprintf(p.text, sizeof(p.text),
             s->order->uses_functions ? "functions[%zu].%s" : "tools[%zu].function.%s", tool,
             field);
    return p;
}

static size_t find_tool(const shaping *s, const json_t *like)
{
    size_t i = 0;
    while (i < json_array_size(s->tools) &&
           !json_equal(name_of(json_array_get(s->tools, i)), name_of(like)))
        i++;
    return i;
}

static bool check_tools(const shaping *s)
{
    for (size_t i = 0; i < json_array_size(s->tools); i++) {
        const json_t *tool = json_array_get(s->tools, i);
        size_t length = json_string_length(name_of(tool));
        if (length == 0 || length > 64 ||
            strspn(json_string_value(name_of(tool)), SRV_NAME_CHARS) != length)
            return srv_refuse(s->fault, path_of(s, i, "name").text,
                              "must be 1 to 64 letters, digits, underscores, hyphens or dots");
        if (find_tool(s, tool) != i)
            return srv_refuse(s->fault, path_of(s, i, "name").text, "is also an earlier tool's");
        const json_t *type =
            json_object_get(json_object_get(function_of(tool), "parameters"), "type");
        if (type && !srv_is(type, "object"))
            return srv_refuse(s->fault, path_of(s, i, "parameters.type").text, "must be object");
    }
    return true;
}

static bool read_choice(shaping *s)
{
    const char *param = s->order->uses_functions ? "function_call" : "tool_choice";
    const json_t *choice = json_object_get(s->order->json, "tool_choice");
    const json_t *subset = json_object_get(choice, "allowed_tools"),
                 *named = json_object_get(subset, "tools");
    if (json_is_object(choice) &&
        (json_object_size(choice) != 2 ||
         !json_object_get(choice, json_string_value(json_object_get(choice, "type")))))
        return srv_refuse(s->fault, param, "must have just the field that its type names");
    s->must_call = srv_is(choice, "required") || function_of(choice) ||
                   srv_is(json_object_get(subset, "mode"), "required");
    s->may_call = json_array_size(s->tools) && !srv_is(choice, "none");
    if (s->must_call && !s->may_call)
        return srv_refuse(s->fault, param, "needs tools");
    for (size_t i = 0; i < MAX_TOOLS; i++)
        s->is_allowed[i] = !json_is_object(choice);
    for (size_t i = 0; json_is_object(choice) && i < (named ? json_array_size(named) : 1); i++) {
        size_t tool = find_tool(s, named ? json_array_get(named, i) : choice);
        if (tool == json_array_size(s->tools))
            return srv_refuse(s->fault, param, "names a function that is not among those given");
        s->is_allowed[tool] = true;
    }
    if (s->may_call && !s->form)
        return srv_refuse(s->fault, s->order->uses_functions ? "functions" : "tools",
                          "cannot be called: the chat template does not write calls as Hermes, "
                          "Qwen, Llama 3 or Mistral do");
    return true;
}

static json_t *any_object(void)
{
    return srv_pack("{s{ss}}", "schema", "type", "object");
}

/* A schema fixes the order of members. So where the model is free to call, and nothing strict was
 * asked for, it is also free in its arguments. */
static json_t *arguments(const shaping *s, size_t tool)
{
    const json_t *function = function_of(json_array_get(s->tools, tool));
    json_t *given = json_object_get(function, "parameters");
    bool is_strict = json_is_true(json_object_get(function, "strict"));
    if (given && !is_strict && !s->must_call)
        return any_object();
    json_t *schema = given ? srv_pack("o", json_copy(given)) : srv_pack("{s{}}", "properties");
    srv_set(schema, "type", json_string("object"));
    return srv_pack("{soss so*}", "schema", schema, "name", path_of(s, tool, "parameters").text,
                    "else", is_strict ? NULL : any_object());
}

static json_t *part(const char *json)
{
    return json_loads(json, JSON_DECODE_ANY, NULL);
}

static json_t *calls(const shaping *s)
{
    const srv_call_form *form = s->form;
    json_t *choices = srv_pack("[]");
    for (size_t i = 0; i < json_array_size(s->tools); i++) {
        if (s->is_allowed[i])
            srv_append(choices, srv_pack("[Ooo]", name_of(json_array_get(s->tools, i)),
                                         part(form->after_name), arguments(s, i)));
    }
    json_t *call =
        srv_pack("[s{so}o]", form->before_name, "any_of", choices, part(form->after_arguments));
    bool is_single = !form->between ||
                     json_is_false(json_object_get(s->order->json, "parallel_tool_calls")) ||
                     function_of(json_object_get(s->order->json, "tool_choice"));
    json_t *marker = form->bare_after_name ? srv_pack("{ss}", "optional", form->marker)
                                           : srv_pack("s", form->marker);
    return srv_pack("[oooo]", marker, part(form->open),
                    is_single ? call
                              : srv_pack("{soso}", "repeat", call, "between", part(form->between)),
                    part(form->close));
}

static const char *marker_of(const srv_call_form *form)
{
    return *form->marker ? form->marker : form->before_name;
}

/* What a call can start with. */
static json_t *openers(const shaping *s)
{
    json_t *list = srv_pack("[s]", marker_of(s->form));
    for (size_t i = 0; s->form->bare_after_name && i < json_array_size(s->tools); i++)
        srv_append(list, srv_pack("s++", s->form->before_name,
                                  json_string_value(name_of(json_array_get(s->tools, i))),
                                  s->form->bare_after_name));
    return list;
}

/* *out is NULL for free text. */
static bool read_format(const shaping *s, json_t **out)
{
    const json_t *format = json_object_get(s->order->json, "response_format");
    const json_t *type = json_object_get(format, "type"),
                 *details = json_object_get(format, "json_schema");
    json_t *schema = json_object_get(details, "schema");
    if (srv_is(type, "json_schema") != (details != NULL))
        return srv_refuse(s->fault, "response_format.json_schema",
                          "must be given just where the type is json_schema");
    *out = schema
               ? srv_pack("{sOss}", "schema", schema, "name", "response_format.json_schema.schema")
           : type && !srv_is(type, "text") ? any_object()
                                           : NULL;
    return true;
}

/* What follows any reasoning, given that there are tools. Takes over `json`. */
static json_t *answer(const shaping *s, json_t *json)
{
    srv_split_rules *rules = &s->order->rules;
    rules->form = s->form;
    rules->openers = s->may_call ? openers(s) : NULL;
    if (s->must_call) {
        json_decref(json);
        return calls(s);
    }
    if (!json && !s->form->bare_after_name) {
        json_t *text = srv_pack("{ss}", "without", marker_of(s->form));
        rules->marker = s->may_call ? marker_of(s->form) : NULL;
        return s->may_call ? srv_pack("[o{so}]", text, "optional", calls(s)) : text;
    }
    json_t *text = json ? json : srv_pack("{so}", "not_starting", openers(s));
    return s->may_call ? srv_pack("{s[oo]}", "any_of", text, calls(s)) : text;
}

bool srv_shape_reply(srv_request *order, const srv_call_form *form, srv_fault *fault)
{
    shaping s = {.order = order,
                 .form = form,
                 .fault = fault,
                 .tools = json_object_get(order->json, "tools")};
    json_t *body = NULL;
    if (!check_tools(&s) || !read_choice(&s) || !read_format(&s, &body))
        return false;
    if (form && json_array_size(s.tools))
        body = answer(&s, body);
    if (!body)
        return true;
    if (order->rules.thinking != SRV_NO_THINKING) {
        json_t *rest =
            srv_pack("[{ss}s{ss}]", "without", SRV_THINK_END, SRV_THINK_END, "pattern", "\\n{0,2}");
        body = order->rules.thinking == SRV_IS_THINKING
                   ? srv_pack("[oo]", rest, body)
                   : srv_pack("[{s[so]}o]", "optional", SRV_THINK, rest, body);
    }
    order->grammar = json_dumps(body, JSON_COMPACT);
    json_decref(body);
    if (!order->grammar)
        cli_out_of_memory();
    return true;
}
