/* Any text is read as Jansson's own parser reads it. The first byte picks the flags. */
#include "files.h"
#include "formats/json_text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    const char *text = (const char *)data + 1;
    size_t flags = (data[0] & 1 ? JSON_ALLOW_NUL : 0) | (data[0] & 2 ? JSON_DECODE_INT_AS_REAL : 0);
    json_t *ours, *theirs = json_loadb(text, size - 1, flags | JSON_DECODE_ANY, NULL);
    tandem_status status = td_json_from_text(text, size - 1, flags, &ours, NULL);
    /* Jansson loses a NUL byte that follows a number or a word. */
    assert(theirs && !memchr(text, 0, size - 1) ? json_equal(ours, theirs)
                                                : status == TANDEM_E_FORMAT);
    json_decref(ours);
    json_decref(theirs);
    return 0;
}
