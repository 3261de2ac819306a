#include "profile/file.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "formats/json.h"
#include "formats/settings.h"
#include "formats/sniff.h"
#include "os/cache.h"

#define VERSION 1U
#define MEASURE_AGAIN "make a new one with `tandem profile`"

/* Far beyond any real time or count, and small enough that sums and products stay finite. */
#define MAX_FIGURE 1e15

typedef struct field {
    const char *name;
    size_t offset, size;
} field;

#define FIELD(name, type, member)                                 \
    {                                                             \
        name, offsetof(type, member), sizeof(((type *)0)->member) \
    }

static const field texts[] = {
    FIELD("device", td_profile_key, device),   FIELD("driver", td_profile_key, driver),
    FIELD("cpu", td_profile_key, cpu),         FIELD("model", td_profile_key, model),
    FIELD("formats", td_profile_key, formats),
};

static const field curves[] = {
    FIELD("dense_ns_by_rows", td_costs, dense),
    FIELD("head_ns_by_rows", td_costs, head),
    FIELD("prefill_attention_ns_by_pairs", td_costs, prefill),
    FIELD("device_attention_ns_by_tokens", td_costs, device_attention.by_tokens),
    FIELD("host_attention_ns_by_tokens", td_costs, host_attention.by_tokens),
};

static const field figures[] = {
    FIELD("qkv_share", td_costs, qkv_share),
    FIELD("device_attention_row_ns", td_costs, device_attention.row_ns),
    FIELD("host_attention_row_ns", td_costs, host_attention.row_ns),
    FIELD("bus_page_ns", td_costs, bus_page_ns),
    FIELD("host_page_ns", td_costs, host_page_ns),
    FIELD("hand_off_ns", td_costs, hand_off_ns),
    FIELD("launch_ns", td_costs, launch_ns),
};

static void *at(const void *object, const field *f)
{
    return (char *)object + f->offset;
}

const char *td_profile_key_difference(const td_profile_key *a, const td_profile_key *b)
{
    for (const field *f = texts; f < texts + TD_COUNT(texts); f++) {
        if (strcmp(at(a, f), at(b, f)) != 0)
            return f->name;
    }
    return a->threads == b->threads ? NULL : "thread count";
}

static bool get_figure(const json_t *value, double most, double *out)
{
    *out = json_number_value(value);
    return json_is_number(value) && *out >= 0 && *out <= most;
}

static void read_curve(td_settings *s, const char *name, td_curve *curve)
{
    const json_t *points = json_object_get(s->object, name);
    bool is_sound = json_array_size(points) >= 1 && json_array_size(points) <= TD_CURVE_POINTS;
    for (size_t i = 0; is_sound && i < json_array_size(points); i++) {
        const json_t *point = json_array_get(points, i);
        is_sound = json_array_size(point) == 2 &&
                   get_figure(json_array_get(point, 0), MAX_FIGURE, &curve->x[i]) &&
                   get_figure(json_array_get(point, 1), MAX_FIGURE, &curve->ns[i]) &&
                   curve->x[i] >= (i ? curve->x[i - 1] + 1 : 1) && curve->ns[i] >= 1;
        curve->count++;
    }
    if (!is_sound)
        td_settings_fail(s, TANDEM_E_FORMAT,
                         "\"%s\" must be 1 to %u pairs of a rising count and a time, from 1 to %g",
                         name, TD_CURVE_POINTS, MAX_FIGURE);
}

static void read_fields(td_settings *s, td_profile *out)
{
    uint64_t version;
    if (!td_json_whole(json_object_get(s->object, "tandem_profile"), UINT32_MAX, &version) ||
        version == 0)
        td_settings_fail(s, TANDEM_E_FORMAT, "this is not a profile");
    else if (version > VERSION)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "the profile is of version %" PRIu64 ", which is " TD_NEWER
                         ", or " MEASURE_AGAIN,
                         version);
    for (const field *f = texts; f < texts + TD_COUNT(texts); f++)
        snprintf(at(&out->key, f), f->size, "%s", td_settings_text(s, f->name, NULL));
    out->key.threads = td_settings_count(s, "threads", TD_REQUIRED, 1, UINT16_MAX);
    out->is_quick = td_settings_flag(s, "quick", false);

    for (const field *f = curves; f < curves + TD_COUNT(curves); f++)
        read_curve(s, f->name, at(&out->costs, f));
    for (const field *f = figures; f < figures + TD_COUNT(figures); f++) {
        double most = f->offset == offsetof(td_costs, qkv_share) ? 1 : MAX_FIGURE;
        if (!get_figure(json_object_get(s->object, f->name), most, at(&out->costs, f)))
            td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be a number from 0 to %g", f->name,
                             most);
    }
}

tandem_status td_profile_read(const char *path, td_profile *out, tandem_error *err)
{
    *out = (td_profile){0};
    json_t *json;
    td_json_limits limits = TD_JSON_SETTINGS_LIMITS;
    tandem_status status = td_json_load_within(path, &limits, &json, err);
    td_settings s = {json, path, status, err};
    read_fields(&s, out);
    json_decref(json);
    if (s.status)
        td_change_remedy(err, MEASURE_AGAIN);
    return s.status;
}

/* NULL if memory runs out, as for the next. */
static json_t *describe_curve(const td_curve *curve)
{
    json_t *points = json_array();
    for (uint32_t i = 0; i < curve->count; i++) {
        json_t *point = json_pack("[II]", (json_int_t)curve->x[i], (json_int_t)curve->ns[i]);
        if (json_array_append_new(points, point) != 0) {
            json_decref(points);
            return NULL;
        }
    }
    return points;
}

static json_t *describe(const td_profile *profile)
{
    json_t *json = json_pack("{sisbsi}", "tandem_profile", VERSION, "quick", profile->is_quick,
                             "threads", profile->key.threads);
    int failed = 0;
    for (const field *f = texts; f < texts + TD_COUNT(texts); f++)
        failed |= json_object_set_new(json, f->name, json_string(at(&profile->key, f)));
    for (const field *f = curves; f < curves + TD_COUNT(curves); f++)
        failed |= json_object_set_new(json, f->name, describe_curve(at(&profile->costs, f)));
    for (const field *f = figures; f < figures + TD_COUNT(figures); f++)
        failed |= json_object_set_new(json, f->name, json_real(*(double *)at(&profile->costs, f)));
    if (failed)
        json_decref(json);
    return failed ? NULL : json;
}

bool td_profile_may_replace(const char *path)
{
    td_file *file;
    if (td_file_open(path, &file, NULL))
        return !td_path_exists(path);
    char start[32] = {0};
    bool may = file->size == 0 ||
               (!td_file_read(file, 0, start, TD_MIN(file->size, sizeof(start) - 1), NULL) &&
                strstr(start, "\"tandem_profile\""));
    td_file_close(file);
    return may;
}

tandem_status td_profile_write(const char *path, const td_profile *profile, tandem_error *err)
{
    json_t *json = describe(profile);
    char *text = json_dumps(json, JSON_INDENT(1) | JSON_REAL_PRECISION(6));
    json_decref(json);
    if (!text)
        return td_fail_no_memory(err);
    size_t length = strlen(text);
    text[length] = '\n';
    tandem_status status = td_file_replace(path, text, length + 1, err);
    free(text); /* Jansson's */
    return status;
}
