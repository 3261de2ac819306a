#include "cli/repeats.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/hash.h"
#include "cli/request.h"
#include "common/cli.h"
#include "common/lines.h"
#include "server/core/values.h"

/* One that was never written reads as zeros, or lies past the end of the file. */
typedef struct slot {
    uint64_t key, count;
} slot;

bool cli_repeats_open(cli_repeats *out, size_t line_count)
{
    *out = (cli_repeats){.file = cli_scratch_open(), .slot_count = 2 * line_count + 1};
    return out->file != NULL;
}

void cli_repeats_close(cli_repeats *repeats)
{
    if (repeats->file)
        fclose(repeats->file);
    repeats->file = NULL;
}

static uint64_t key_of(json_t *line)
{
    json_t *asked = cli_without_labels(line), *body = json_object_get(line, "body");
    if (json_is_object(body))
        srv_set(asked, "body", cli_without_labels(body));
    char *text = json_dumps(asked, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        cli_out_of_memory();
    uint64_t key = cli_hash(0, text, strlen(text));
    free(text);
    json_decref(asked);
    return key;
}

bool cli_repeats_add(cli_repeats *repeats, json_t *line, uint64_t *out_earlier)
{
    uint64_t key = key_of(line);
    for (size_t at = key % repeats->slot_count;; at = (at + 1) % repeats->slot_count) {
        slot s = {0};
        off_t offset = (off_t)(at * sizeof(s));
        if (pread(fileno(repeats->file), &s, sizeof(s), offset) < 0)
            return false;
        if (s.count == 0 || s.key == key) {
            *out_earlier = s.count;
            s = (slot){key, s.count + 1};
            return pwrite(fileno(repeats->file), &s, sizeof(s), offset) == (ssize_t)sizeof(s);
        }
    }
}
