#include "text/chat_request.h"

#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "formats/json.h"

#define refuse(err, ...) td_fail((err), TANDEM_E_INVALID, __VA_ARGS__)

const char *const td_chat_roles[] = {"system", "developer", "user",    "assistant",
                                     "tool",   "function",  "ipython", NULL};

/* Takes over `value`, which is NULL if making it failed. */
static tandem_status put(json_t *object, const char *key, json_t *value, tandem_error *err)
{
    return json_object_set_new(object, key, value) == 0 ? TANDEM_OK : td_fail_no_memory(err);
}

/* NULL for null too. */
static json_t *field(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

/* A tool or a call has its name and the rest in "function", or else beside its type. */
static json_t *function_of(json_t *item)
{
    return field(item, "function") ? field(item, "function") : item;
}

static tandem_status read_role(json_t *message, size_t index, tandem_error *err)
{
    const json_t *role = field(message, "role");
    if (is_text(role, "developer"))
        return put(message, "role", json_string("system"), err);
    for (const char *const *known = td_chat_roles; *known; known++) {
        if (is_text(role, *known))
            return TANDEM_OK;
    }
    return refuse(err,
                  "messages[%zu].role must be system, developer, user, assistant, tool, function "
                  "or ipython",
                  index);
}

static tandem_status join_parts(const json_t *parts, size_t index, td_bytes *joined,
                                tandem_error *err)
{
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *type = field(part, "type");
        bool is_refusal = is_text(type, "refusal");
        const json_t *text = field(part, is_refusal ? "refusal" : "text");
        if (json_is_string(type) && !is_refusal && !is_text(type, "text"))
            return refuse(err,
                          "messages[%zu].content[%zu].type is \"%.40s\"; only text is supported",
                          index, i, json_string_value(type));
        if (!json_is_string(text))
            return refuse(err, "messages[%zu].content[%zu].text must be a string", index, i);
        if (!td_bytes_append(joined, json_string_value(text), json_string_length(text)))
            return td_fail_no_memory(err);
    }
    return TANDEM_OK;
}

static tandem_status read_content(json_t *message, size_t index, tandem_error *err)
{
    const json_t *content = field(message, "content"), *role = field(message, "role");
    if (json_is_string(content) ||
        (!content && (is_text(role, "assistant") || is_text(role, "function"))))
        return TANDEM_OK;
    if (!json_is_array(content))
        return refuse(err, "messages[%zu].content must be a string or a list of text parts", index);
    td_bytes joined = {0};
    tandem_status status = join_parts(content, index, &joined, err);
    if (!status)
        status =
            put(message, "content", json_stringn(joined.size ? joined.data : "", joined.size), err);
    td_bytes_free(&joined);
    return status;
}

/* Templates take arguments as an object. A model may have written some that are none, and those
 * stay a string. */
static tandem_status parse_arguments(json_t *function, tandem_error *err)
{
    const json_t *text = field(function, "arguments");
    if (text && !json_is_string(text))
        return TANDEM_OK;
    json_t *parsed;
    size_t length = json_string_length(text);
    if (td_json_from_text(length ? json_string_value(text) : "{}", length ? length : 2,
                          JSON_ALLOW_NUL, &parsed, NULL) == TANDEM_E_NO_MEMORY)
        return td_fail_no_memory(err);
    if (json_is_object(parsed))
        return put(function, "arguments", parsed, err);
    json_decref(parsed);
    return TANDEM_OK;
}

static tandem_status read_calls(json_t *message, size_t index, tandem_error *err)
{
    const json_t *calls = field(message, "tool_calls");
    if (calls && !json_is_array(calls))
        return refuse(err, "messages[%zu].tool_calls must be a list", index);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = function_of(json_array_get(calls, i));
        if (!json_is_string(field(function, "name")))
            return refuse(err, "messages[%zu].tool_calls[%zu].function.name must be a string",
                          index, i);
        TD_TRY(parse_arguments(function, err));
    }
    if (json_array_size(calls) == 0) /* templates ask only whether the key is there */
        json_object_del(message, "tool_calls");
    return TANDEM_OK;
}

/* As in `transformers`, a template finds reasoning under either of the names that it may know. */
static tandem_status alias_reasoning(json_t *message, tandem_error *err)
{
    json_t *thinking = field(message, "thinking"), *text = field(message, "reasoning_content");
    text = text ? text : thinking ? thinking : field(message, "reasoning");
    if (text && !thinking)
        TD_TRY(put(message, "thinking", json_incref(text), err));
    return text ? put(message, "reasoning_content", json_incref(text), err) : TANDEM_OK;
}

static tandem_status read_message(json_t *message, size_t index, tandem_error *err)
{
    if (!json_is_object(message))
        return refuse(err, "messages[%zu] must be an object", index);
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (message, next, key, value) {
        if (json_is_null(value))
            json_object_del(message, key);
    }
    TD_TRY(read_role(message, index, err));
    TD_TRY(read_content(message, index, err));
    TD_TRY(read_calls(message, index, err));
    return alias_reasoning(message, err);
}

static tandem_status read_messages(json_t *messages, json_t *variables, tandem_error *err)
{
    if (json_array_size(messages) == 0)
        return refuse(err, "messages must be a list of at least one message");
    for (size_t i = 0; i < json_array_size(messages); i++)
        TD_TRY(read_message(json_array_get(messages, i), i, err));
    return put(variables, "messages", json_incref(messages), err);
}

static tandem_status read_tools(json_t *tools, json_t *variables, tandem_error *err)
{
    if (tools && !json_is_array(tools))
        return refuse(err, "tools must be a list");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        if (!json_is_string(field(function_of(json_array_get(tools, i)), "name")))
            return refuse(err, "tools[%zu].function.name must be a string", i);
    }
    return put(variables, "tools", json_array_size(tools) ? json_incref(tools) : json_null(), err);
}

static tandem_status read_extras(const json_t *request, json_t *variables, tandem_error *err)
{
    static const char *const passed[] = {"documents", "reasoning_effort", "enable_thinking",
                                         "add_generation_prompt"};
    json_t *extras = field(request, "chat_template_kwargs");
    if (extras && !json_is_object(extras))
        return refuse(err, "chat_template_kwargs must be an object");
    if (json_object_get(extras, "messages") || json_object_get(extras, "tools"))
        return refuse(err, "chat_template_kwargs must not hold messages or tools");
    if (extras && json_object_update(variables, extras) != 0)
        return td_fail_no_memory(err);
    for (size_t i = 0; i < TD_COUNT(passed); i++) {
        if (field(request, passed[i]))
            TD_TRY(put(variables, passed[i], json_incref(field(request, passed[i])), err));
    }
    if (!json_is_boolean(json_object_get(variables, "add_generation_prompt")))
        return refuse(err, "add_generation_prompt must be true or false");
    return TANDEM_OK;
}

bool td_chat_is_continued(const json_t *request)
{
    return json_is_true(field(request, "continue_final_message"));
}

static tandem_status read_continuation(const json_t *request, json_t *variables, tandem_error *err)
{
    const json_t *flag = field(request, "continue_final_message");
    if (flag && !json_is_boolean(flag))
        return refuse(err, "continue_final_message must be true or false");
    if (!td_chat_is_continued(request))
        return TANDEM_OK;
    if (json_is_true(field(request, "add_generation_prompt")))
        return refuse(err, "continue_final_message cannot go with add_generation_prompt");
    const json_t *messages = field(variables, "messages");
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (field(last, "tool_calls"))
        return refuse(err, "continue_final_message needs a last message without tool_calls");
    const json_t *content = field(last, "content");
    TD_TRY(put(variables, "add_generation_prompt", json_false(), err));
    return put(last, "content",
               json_pack("s%+", content ? json_string_value(content) : "",
                         json_string_length(content), TD_CHAT_END_MARK),
               err);
}

static tandem_status read_request(const json_t *request, json_t *variables, tandem_error *err)
{
    if (!variables)
        return td_fail_no_memory(err);
    if (!json_is_object(request))
        return refuse(err, "a chat request must be an object with \"messages\"");
    TD_TRY(read_messages(field(request, "messages"), variables, err));
    TD_TRY(read_tools(field(request, "tools"), variables, err));
    TD_TRY(read_extras(request, variables, err));
    return read_continuation(request, variables, err);
}

tandem_status td_chat_parse(const char *text, size_t size, json_t **out, tandem_error *err)
{
    json_error_t fault;
    if (td_json_from_text(text, size, JSON_ALLOW_NUL, out, &fault) == TANDEM_E_NO_MEMORY)
        return td_fail_no_memory(err);
    if (!*out)
        return refuse(err, "the chat request is not JSON at line %d, column %d (%s)", fault.line,
                      fault.column, fault.text);
    return TANDEM_OK;
}

tandem_status td_chat_variables(json_t *request, json_t **out, tandem_error *err)
{
    *out = NULL;
    json_t *variables = json_pack("{snsb}", "documents", "add_generation_prompt", true);
    tandem_status status = read_request(request, variables, err);
    if (status)
        json_decref(variables);
    else
        *out = variables;
    return status;
}

/* Sets a missing field to `empty`, which is JSON. */
static tandem_status fill(json_t *object, const char *key, const char *empty, bool *has_filled,
                          tandem_error *err)
{
    if (field(object, key))
        return TANDEM_OK;
    *has_filled = true;
    json_t *value;
    td_json_from_text(empty, strlen(empty), 0, &value, NULL);
    return put(object, key, value, err);
}

static tandem_status fill_tools(json_t *variables, bool *has_filled, tandem_error *err)
{
    TD_TRY(fill(variables, "tools", "[]", has_filled, err));
    const json_t *tools = field(variables, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *function = function_of(json_array_get(tools, i));
        TD_TRY(fill(function, "description", "\"\"", has_filled, err));
        TD_TRY(fill(function, "parameters", "{\"type\": \"object\"}", has_filled, err));
        if (json_is_object(field(function, "parameters")))
            TD_TRY(fill(field(function, "parameters"), "properties", "{}", has_filled, err));
    }
    return TANDEM_OK;
}

static tandem_status spell_arguments(json_t *message, bool *has_filled, tandem_error *err)
{
    const json_t *calls = field(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = function_of(json_array_get(calls, i));
        if (!json_is_object(field(function, "arguments")))
            continue;
        *has_filled = true;
        td_bytes text = {0};
        bool is_written = td_json_write(field(function, "arguments"), 0, &text);
        json_t *spelled = is_written ? json_string(text.data) : NULL;
        td_bytes_free(&text);
        TD_TRY(put(function, "arguments", spelled, err));
    }
    return TANDEM_OK;
}

static tandem_status fill_kind(json_t *variables, unsigned kind, bool *has_filled,
                               tandem_error *err)
{
    if (kind == TD_CHAT_FILL_TOOLS)
        return fill_tools(variables, has_filled, err);
    const json_t *messages = field(variables, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (kind == TD_CHAT_FILL_CONTENT)
            TD_TRY(fill(message, "content", "\"\"", has_filled, err));
        else if (kind == TD_CHAT_FILL_ARGUMENTS)
            TD_TRY(spell_arguments(message, has_filled, err));
        else if (is_text(field(message, "role"), "assistant"))
            TD_TRY(fill(message, "reasoning_content", "\"\"", has_filled, err));
    }
    return TANDEM_OK;
}

tandem_status td_chat_fill(json_t *variables, unsigned what, unsigned *filled, tandem_error *err)
{
    *filled = 0;
    for (unsigned kind = 1; kind <= what; kind *= 2) {
        bool has_filled = false;
        if (what & kind)
            TD_TRY(fill_kind(variables, kind, &has_filled, err));
        if (has_filled)
            *filled |= kind;
    }
    return TANDEM_OK;
}
