/* Any reply, cut anywhere, splits as it does in one piece. The first two bytes pick the rules and
 * the size of the pieces. */
#include "files.h"
#include "server/core/split.h"

static bool is_same(cli_text a, cli_text b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    static const srv_call_form form = {.before_name = "{\"name\": \""};
    srv_split_rules rules = {
        .thinking = (srv_thinking)(data[0] % 3),
        .form = &form,
        .openers = json_pack("[ss]", "<tool_call>", "{\"name\": \"f\""),
        .marker = data[0] / 3 % 2 ? "<tool_call>" : NULL,
    };
    const char *text = (const char *)data + 2;
    size_t length = size - 2, step = 1 + data[1] % 8U;
    srv_split whole = {0}, cut = {0};
    srv_split_push(&whole, &rules, text, length, true);
    for (size_t at = 0; at < length; at += step)
        srv_split_push(&cut, &rules, text + at, TD_MIN(step, length - at), at + step >= length);

    assert(is_same(whole.content, cut.content) && is_same(whole.reasoning, cut.reasoning));
    assert(whole.call_count == cut.call_count);
    for (size_t i = 0; i < whole.call_count; i++)
        assert(strcmp(whole.calls[i].name, cut.calls[i].name) == 0 &&
               is_same(whole.calls[i].arguments, cut.calls[i].arguments));
    srv_split_free(&whole);
    srv_split_free(&cut);
    json_decref(rules.openers);
    return 0;
}
