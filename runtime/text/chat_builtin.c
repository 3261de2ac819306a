#include "text/chat_builtin.h"

#include <string.h>

#include "base/arith.h"

/* These write the calls of `message`. */
#define EACH_CALL "{% for call in message.tool_calls %}{% set f = call.function or call %}"
#define JSON_CALL "{\"name\": \"{{ f.name }}\", \"arguments\": {{ f.arguments | tojson }}}"
#define HERMES_CALLS                                                                             \
    EACH_CALL "{{ '\\n' if message.content or not loop.first }}<tool_call>{{ '\\n' }}" JSON_CALL \
              "{{ '\\n' }}</tool_call>{% endfor %}"
#define GRANITE_CALLS \
    "<|tool_call|>[" EACH_CALL JSON_CALL "{{ ', ' if not loop.last }}{% endfor %}]"
#define PYTHON_CALLS                                                                   \
    "<|tool_call_start|>[" EACH_CALL "{{ f.name }}("                                   \
    "{% for key, value in (f.arguments.items() if f.arguments is mapping else []) %}"  \
    "{{ key }}={{ value | tojson if value is string else value }}"                     \
    "{{ ', ' if not loop.last }}{% endfor %}){{ ', ' if not loop.last }}{% endfor %}]" \
    "<|tool_call_end|>"

const char td_chatml[] =
    "{% set has_system = messages[0].role == 'system' %}"
    "{% if tools %}"
    "<|im_start|>system\n{{ messages[0].content + '\\n\\n' if has_system }}"
    "You may call these functions:\n<tools>\n"
    "{% for tool in tools %}{{ tool | tojson }}\n{% endfor %}"
    "</tools>\n\nWrite each call like this:\n<tool_call>\n"
    "{\"name\": <the function's name>, \"arguments\": <a JSON object>}\n</tool_call><|im_end|>\n"
    "{% endif %}"
    "{% for message in (messages[1:] if tools and has_system else messages) %}"
    "{% if message.role == 'tool' %}"
    "{{ '<|im_start|>user' if loop.first or loop.previtem.role != 'tool' }}"
    "\n<tool_response>\n{{ message.content }}\n</tool_response>"
    "{{ '<|im_end|>\\n' if loop.last or loop.nextitem.role != 'tool' }}"
    "{% else %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}" HERMES_CALLS "<|im_end|>\n"
    "{% endif %}"
    "{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}";

static const struct {
    const char *sign; /* in the template */
    const char *calls;
} known[] = {
    {"List of tools: ", PYTHON_CALLS}, /* LFM2 */
    {"<|tool_call|>", GRANITE_CALLS},
    {"<tool_call>", HERMES_CALLS},
};

/* On one line, so that the template's lines keep their numbers. */
static const char before_calls[] =
    "{% set with_calls = [] %}{% for message in messages %}"
    "{% if message.tool_calls %}{% set written %}{{ message.content }}";
static const char after_calls[] =
    "{% endset %}{% set _ = with_calls.append(dict(message, content=written)) %}"
    "{% else %}{% set _ = with_calls.append(message) %}{% endif %}"
    "{% endfor %}{% set messages = with_calls %}{{ '' }}";

static bool holds(const char *source, size_t size, const char *part)
{
    return memmem(source, size, part, strlen(part)) != NULL;
}

bool td_chat_add_calls(const char *source, size_t size, td_bytes *out)
{
    if (holds(source, size, "tool_calls"))
        return true;
    for (size_t i = 0; i < TD_COUNT(known); i++) {
        if (holds(source, size, known[i].sign))
            return td_bytes_append_text(out, before_calls) &&
                   td_bytes_append_text(out, known[i].calls) &&
                   td_bytes_append_text(out, after_calls) && td_bytes_append(out, source, size);
    }
    return true;
}
