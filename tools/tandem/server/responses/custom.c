#include "server/responses/custom.h"

#include <stdlib.h>
#include <string.h>

#include "server/core/body.h"
#include "server/core/values.h"

#define ESCAPE_BYTES 6U /* a backslash, u and four digits */

static void drop(cli_text *text, size_t count)
{
    text->size -= count;
    memmove(text->data, text->data + count, text->size + 1);
}

/* Of the byte, the escape or the pair of escapes that the text starts with. If the text is too
 * short to tell, it is more than `size`. */
static size_t unit_bytes(const char *text, size_t size)
{
    if (text[0] != '\\')
        return 1;
    if (size < 2 || text[1] != 'u')
        return 2;
    bool is_high = size >= 4 && (text[2] == 'd' || text[2] == 'D') && strchr("89abAB", text[3]);
    if (!is_high)
        return ESCAPE_BYTES;
    bool may_pair = size < ESCAPE_BYTES + 2 || strncmp(text + ESCAPE_BYTES, "\\u", 2) == 0;
    return may_pair ? 2 * ESCAPE_BYTES : ESCAPE_BYTES;
}

void srv_custom_input_push(srv_custom_input *input, cli_text more, cli_text *out)
{
    cli_text *held = &input->held;
    cli_text_append(held, more.data, more.size);
    if (!input->has_begun) {
        const char *colon = strchr(held->data, ':'), *quote = colon ? strchr(colon, '"') : NULL;
        if (!quote)
            return;
        drop(held, (size_t)(quote + 1 - held->data));
        input->has_begun = true;
    }

    size_t end = 0;
    while (end < held->size && held->data[end] != '"') {
        size_t length = unit_bytes(held->data + end, held->size - end);
        if (length > held->size - end)
            break;
        end += length;
    }
    cli_text quoted = {0};
    srv_print(&quoted, "\"%.*s\"", (int)end, held->data);
    json_t *string = srv_json_load(quoted, NULL);
    cli_text text = srv_text_of(string);
    cli_text_append(out, text.data, text.size);
    json_decref(string);
    free(quoted.data);
    drop(held, end);
}
