/* A custom tool's input, however its JSON is cut, is the string that Jansson reads. The first byte
 * picks the size of the pieces, and the rest stands between the quotes. */
#include "files.h"
#include "server/core/values.h"
#include "server/responses/custom.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    cli_text whole = {0}, input = {0};
    srv_print(&whole, "{ \"input\": \"");
    cli_text_append(&whole, (const char *)data + 1, size - 1);
    srv_print(&whole, "\"}");

    cli_text_append(&input, "", 0);
    srv_custom_input state = {0};
    for (size_t at = 0, end; at < whole.size; at = end) {
        end = TD_MIN(at + 1 + data[0] % 16U, whole.size);
        while ((whole.data[end] & 0xC0) == 0x80)
            end++;
        srv_custom_input_push(&state, (cli_text){whole.data + at, end - at}, &input);
    }

    json_t *json =
        json_loadb(whole.data, whole.size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
    cli_text wanted = srv_text_of(json_object_get(json, "input"));
    assert(!json ||
           (input.size == wanted.size && memcmp(input.data, wanted.data, wanted.size) == 0));
    json_decref(json);
    free(state.held.data);
    free(input.data);
    free(whole.data);
    return 0;
}
