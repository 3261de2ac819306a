#include "server/core/shape.h"

#include <stdlib.h>

#include "common/cli.h"
#include "server/core/values.h"

/* For free(). NULL for NULL. */
static char *text_of(const json_t *value)
{
    char *text = value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    if (value && !text)
        cli_out_of_memory();
    return text;
}

json_t *srv_shape_answer(const srv_shape *shape)
{
    if (shape->answer)
        return json_incref(shape->answer);
    if (shape->schema)
        return srv_pack("{sOsssb}", "schema", shape->schema, "name", shape->schema_path, "loose",
                        !shape->is_strict);
    return shape->is_json ? srv_pack("{s{ss}}", "schema", "type", "object") : NULL;
}

/* Where none may be called, all count, so that the text does not pass for a call of one. */
static size_t list_tools(const srv_shape *shape, tandem_tool *out)
{
    size_t count = 0;
    for (size_t i = 0; i < shape->tool_count; i++) {
        const srv_tool *tool = &shape->tools[i];
        if (tool->is_allowed || shape->calling == SRV_MAY_NOT_CALL)
            out[count++] = (tandem_tool){tool->name, text_of(tool->schema), tool->schema_path,
                                         tool->is_strict};
    }
    return count;
}

bool srv_shape_reply(srv_request *request, const srv_shape *shape, const srv_served *served,
                     srv_fault *fault)
{
    static const tandem_calling callings[] = {[SRV_MAY_NOT_CALL] = TANDEM_MAY_NOT_CALL,
                                              [SRV_MAY_CALL] = TANDEM_MAY_CALL,
                                              [SRV_MUST_CALL] = TANDEM_MUST_CALL};
    const tandem_syntax *syntax = served->template.syntax;
    tandem_tool *tools = cli_calloc(shape->tool_count, sizeof(*tools));
    json_t *grammar = srv_shape_answer(shape);
    char *answer = text_of(grammar);
    tandem_reply_params params = {
        .size = sizeof(params),
        .prompt = request->rendered.text,
        .prompt_len = request->rendered.text_len,
        .continued_len = request->continued_len,
        .tools = tools,
        .tool_count = list_tools(shape, tools),
        .calling = callings[shape->calling],
        .is_single_call = shape->is_single_call,
        .answer = answer,
    };
    tandem_error err;
    tandem_status status = tandem_reply_rules_create(syntax, &params, &request->rules, &err);
    request->has_short_ids = tandem_syntax_features(syntax) & TANDEM_SYNTAX_SHORT_IDS;
    tandem_prompt_free(&request->rendered);

    for (size_t i = 0; i < params.tool_count; i++)
        free((char *)tools[i].parameters);
    free(tools);
    free(answer);
    json_decref(grammar);
    return status == TANDEM_OK || srv_blame(fault, &err, request->body, shape->tools_field);
}
