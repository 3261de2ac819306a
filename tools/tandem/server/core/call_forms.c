#include "server/core/call_forms.h"

#include <string.h>

#include "server/core/values.h"

/* Makes a grammar's JSON readable. */
#define JSON(...) #__VA_ARGS__

/* clang-format off */
static const srv_call_form forms[] = {
    { /* Hermes and Qwen */
        .sign = "<tool_call>\n{\"name\":",
        .marker = "<tool_call>",
        .open = JSON("\n"),
        .before_name = "{\"name\": \"",
        .after_name = JSON("\", \"arguments\": "),
        .after_arguments = JSON("}\n</tool_call>"),
        .between = JSON("\n<tool_call>\n"),
        .close = JSON({"optional": "\n"}),
    },
    { /* Mistral, up to Nemo */
        .sign = "[{\"name\": \"probe\", \"arguments\": ",
        .marker = "[TOOL_CALLS]",
        .open = JSON([{"optional": " "}, "["]),
        .before_name = "{\"name\": \"",
        .after_name = JSON("\", \"arguments\": "),
        .after_arguments = JSON([{"optional": [", \"id\": \"", {"pattern": "\\w{9}"}, "\""]}, "}"]),
        .between = JSON(", "),
        .close = JSON("]"),
        .has_short_ids = true,
    },
    { /* Mistral, from Small 3.2 */
        .sign = "[TOOL_CALLS]probe",
        .marker = "",
        .open = JSON(""),
        .before_name = "[TOOL_CALLS]",
        .after_name = JSON([{"optional": ["[CALL_ID]", {"pattern": "\\w{9}"}]}, "[ARGS]"]),
        .after_arguments = JSON(""),
        .between = JSON(""),
        .close = JSON(""),
        .has_short_ids = true,
    },
    { /* Llama 3 */
        .sign = "{\"name\": \"probe\", \"parameters\": ",
        .marker = "<|python_tag|>",
        .open = JSON(""),
        .before_name = "{\"name\": \"",
        .after_name = JSON("\", \"parameters\": "),
        .after_arguments = JSON("}"),
        .close = JSON(""),
        .bare_after_name = "\", \"parameters\": ",
    },
};

static const char probe[] = JSON({
    "tools": [{"type": "function", "function": {"name": "probe"}}],
    "messages": [
        {"role": "user", "content": "?"},
        {"role": "assistant", "tool_calls": [{"id": "123456789", "type": "function",
            "function": {"name": "probe", "arguments": {"probed": "x"}}}]},
        {"role": "tool", "tool_call_id": "123456789", "name": "probe", "content": "!"}]});
/* clang-format on */

const srv_call_form *srv_call_form_of(const cli_template *template, bool *shows_calls)
{
    const srv_call_form *found = NULL;
    json_t *request = srv_pack("o", json_loads(probe, 0, NULL));
    tandem_prompt prompt;
    tandem_error err;
    bool has_text = cli_template_render(template, request, &prompt, &err);
    *shows_calls = has_text && strstr(prompt.text, "probed");
    for (size_t i = 0; has_text && !found && i < sizeof(forms) / sizeof(forms[0]); i++)
        found = strstr(prompt.text, forms[i].sign) &&
                        strstr(prompt.text, forms[i].bare_after_name ? "" : forms[i].marker)
                    ? &forms[i]
                    : NULL;
    tandem_prompt_free(&prompt);
    json_decref(request);
    return found;
}

void srv_call_id(const srv_call_form *form, uint64_t bits, char id[SRV_CALL_ID_SIZE])
{
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    bool is_short = form && form->has_short_ids;
    id = stpcpy(id, is_short ? "" : "call_");
    for (int i = 0; i < (is_short ? 9 : 11); i++, bits /= sizeof(digits) - 1)
        *id++ = digits[bits % (sizeof(digits) - 1)];
    *id = '\0';
}
