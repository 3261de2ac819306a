/* What the downloader parses. The first line is a model's name. Each other line is taken both as a
 * file of the repository and as a line of a reply's head. Nothing is sent or written. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "hub/choose.h"
#include "hub/http.h"
#include "hub/name.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_stays_inside(const char *name)
{
    hub_text path = hub_format("/%s/", name);
    assert(strlen(name) <= HUB_MAX_FILE_NAME && !strstr(path.text, "/../") &&
           !strstr(path.text, "//"));
    assert(!strpbrk(hub_http_escape(name, true).text, " ?#\r\n"));
}

static void choose(json_t *listing, const json_t *index, const char *quant, bool with_weights)
{
    hub_choice choice;
    tandem_error err;
    if (hub_choose(listing, quant, with_weights, &choice, &err) &&
        (!choice.has_index || hub_choose_shards(listing, index, &choice, &err))) {
        assert(!*choice.entry.text || json_object_get(choice.weights, choice.entry.text));
        json_object_update(choice.others, choice.weights);
        const char *name;
        json_t *value;
        json_object_foreach (choice.others, name, value) {
            assert(json_object_get(listing, name));
            check_stays_inside(name);
        }
        hub_suggest_others(listing, &choice, &(tandem_error){0});
    } else {
        assert(*err.message && !strpbrk(err.message, "\n\033"));
    }
    hub_choice_free(&choice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size), *rest = text;
    hub_name name;
    tandem_error err;
    bool is_named = hub_name_parse(strsep(&rest, "\n"), &name, &err);
    json_t *listing = json_object(), *map = json_object(),
           *index = json_pack("{so}", "weight_map", map);
    hub_reply reply;
    hub_reply_reset(&reply);
    for (const char *line; (line = strsep(&rest, "\n")) != NULL;) {
        json_object_set_new_nocheck(listing, line, json_true());
        json_object_set_new_nocheck(map, line, json_string_nocheck(line));
        hub_reply_read_line(&reply, line, strlen(line));
    }
    hub_reply_explain(&reply, false, &err);
    if (is_named) {
        check_stays_inside(hub_format("%s--%s/%s", name.owner, name.model, name.revision).text);
        choose(listing, index, name.quant, true);
        choose(listing, index, name.quant, false);
    }
    json_decref(index);
    json_decref(listing);
    free(text);
    return 0;
}
