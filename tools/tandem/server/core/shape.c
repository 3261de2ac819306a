/* The grammars that this builds are JSON, in the form that docs/grammars.md describes. */
#include "server/core/shape.h"

#include "common/cli.h"
#include "server/core/values.h"

static json_t *any_object(void)
{
    return srv_pack("{s{ss}}", "schema", "type", "object");
}

/* A schema fixes the order of members. So where the model is free to call, and nothing strict was
 * asked for, it is also free in its arguments. */
static json_t *arguments(const srv_shape *shape, const srv_tool *tool)
{
    if (tool->schema && !tool->is_strict && shape->calling != SRV_MUST_CALL)
        return any_object();
    json_t *schema =
        tool->schema ? srv_pack("o", json_copy(tool->schema)) : srv_pack("{s{}}", "properties");
    srv_set(schema, "type", json_string("object"));
    return srv_pack("{soss so*}", "schema", schema, "name", tool->schema_path, "else",
                    tool->is_strict ? NULL : any_object());
}

static json_t *parsed(const char *grammar)
{
    return json_loads(grammar, JSON_DECODE_ANY, NULL);
}

static json_t *calls(const srv_shape *shape, const srv_call_form *form)
{
    json_t *choices = srv_pack("[]");
    for (size_t i = 0; i < shape->tool_count; i++) {
        const srv_tool *tool = &shape->tools[i];
        if (tool->is_allowed)
            srv_append(choices, srv_pack("[soo]", tool->name, parsed(form->after_name),
                                         arguments(shape, tool)));
    }
    json_t *body =
        srv_pack("[s{so}o]", form->before_name, "any_of", choices, parsed(form->after_arguments));
    if (form->between && !shape->is_single_call)
        body = srv_pack("{soso}", "repeat", body, "between", parsed(form->between));
    json_t *marker = form->bare_after_name ? srv_pack("{ss}", "optional", form->marker)
                                           : srv_pack("s", form->marker);
    return srv_pack("[oooo]", marker, parsed(form->open), body, parsed(form->close));
}

static const char *marker_of(const srv_call_form *form)
{
    return *form->marker ? form->marker : form->before_name;
}

/* What a call can start with. */
static json_t *openers(const srv_shape *shape, const srv_call_form *form)
{
    json_t *list = srv_pack("[s]", marker_of(form));
    for (size_t i = 0; form->bare_after_name && i < shape->tool_count; i++)
        srv_append(list,
                   srv_pack("s++", form->before_name, shape->tools[i].name, form->bare_after_name));
    return list;
}

/* NULL for free text. */
static json_t *answer_without_tools(const srv_shape *shape)
{
    if (shape->answer)
        return json_incref(shape->answer);
    if (shape->schema)
        return srv_pack("{sOss}", "schema", shape->schema, "name", shape->schema_path);
    return shape->is_json ? any_object() : NULL;
}

/* Text that merely looks like a call is ruled out too, so that splitting is never in doubt. */
static json_t *answer_with_tools(const srv_shape *shape, const srv_call_form *form,
                                 srv_split_rules *rules)
{
    bool may_call = shape->calling != SRV_MAY_NOT_CALL;
    rules->form = form;
    if (may_call)
        rules->openers = openers(shape, form);
    if (shape->calling == SRV_MUST_CALL)
        return calls(shape, form);

    /* Calls that have a marker may follow text. */
    json_t *text = answer_without_tools(shape);
    if (!text && !form->bare_after_name) {
        text = srv_pack("{ss}", "without", marker_of(form));
        if (!may_call)
            return text;
        rules->marker = marker_of(form);
        return srv_pack("[o{so}]", text, "optional", calls(shape, form));
    }

    if (!text)
        text = srv_pack("{so}", "not_starting", openers(shape, form));
    if (!may_call)
        return text;
    return srv_pack("{s[oo]}", "any_of", text, calls(shape, form));
}

static json_t *after_reasoning(srv_thinking thinking, json_t *answer)
{
    if (thinking == SRV_NO_THINKING)
        return answer;
    json_t *rest =
        srv_pack("[{ss}s{ss}]", "without", SRV_THINK_END, SRV_THINK_END, "pattern", "\\n{0,2}");
    if (thinking == SRV_IS_THINKING)
        return srv_pack("[oo]", rest, answer);
    return srv_pack("[{s[so]}o]", "optional", SRV_THINK, rest, answer);
}

bool srv_shape_reply(srv_request *request, const srv_shape *shape, const srv_served *served,
                     srv_fault *fault)
{
    const srv_call_form *form = served->form;
    if (shape->calling != SRV_MAY_NOT_CALL && !form)
        return srv_refuse(fault, shape->tools_field,
                          "cannot be called: the chat template does not show how to write a call");
    json_t *answer = form && shape->tool_count ? answer_with_tools(shape, form, &request->rules)
                                               : answer_without_tools(shape);
    if (!answer)
        return true;
    json_t *grammar = after_reasoning(request->rules.thinking, answer);
    request->grammar = json_dumps(grammar, JSON_COMPACT);
    json_decref(grammar);
    if (!request->grammar)
        cli_out_of_memory();
    return true;
}
