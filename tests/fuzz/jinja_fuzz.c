/* A template, rendered with a few variables of each kind. */
#include <assert.h>
#include <stdint.h>
#include <string.h>

#include "jinja/jinja.h"
#include "text/utf8.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char variables[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \" H\\u00e9\\n\\u0000\\ud83d\\ude00\"},"
    " {\"role\": \"assistant\", \"tool_calls\": [{\"name\": \"f\", \"arguments\": {\"a\": 1.5}}]}],"
    " \"x\": \"a,b c\", \"y\": [3, -9223372036854775808, 1e308, null, true]}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static json_t *foreign;
    foreign = foreign ? foreign : json_loads(variables, JSON_ALLOW_NUL, NULL);
    td_jinja_input input = {.foreign = foreign, .limits = {20000, 200, 1 << 20, 1 << 16}};
    td_jinja_output out = {0};
    td_jinja *jinja;
    tandem_error err;
    if (td_jinja_parse((const char *)data, size, &jinja, &err) ||
        td_jinja_render(jinja, &input, &out, &err)) {
        assert(strncmp(err.message, "line ", 5) == 0);
        assert(td_utf8_valid_prefix(err.message, strlen(err.message)) == strlen(err.message));
    } else {
        assert(td_utf8_valid_prefix(out.text.data, out.text.size) == out.text.size);
        assert(out.foreign.size == out.text.size);
    }
    td_bytes_free(&out.text);
    td_bytes_free(&out.foreign);
    td_jinja_destroy(jinja);
    return 0;
}
