#include "diagnostics/conform/suite.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/cli.h"
#include "cpu/isa.h"
#include "os/cache.h"

#define EVERYTHING (~CONFORM_SCHEDULE)

/* An odd number, so that work is dealt unevenly whatever the machine. */
#define CPU_THREADS 3U

bool conform_passes_filter(const char *filter, const char *name)
{
    char path[CONFORM_NAME_MAX + 2], pattern[2 * CONFORM_NAME_MAX];
    snprintf(path, sizeof(path), "/%s/", name);
    while (filter) {
        int length = (int)strcspn(filter, ",");
        snprintf(pattern, sizeof(pattern), "*/%.*s/*", length, filter);
        if (fnmatch(pattern, path, FNM_CASEFOLD) == 0)
            return true;
        if (!filter[length])
            return false;
        filter += length + 1;
    }
    return true;
}

void conform_add(conform_suite *suite, unsigned bears_on, td_scene_fn *play, const void *scene,
                 size_t scene_bytes, const char *format, ...)
{
    conform_case c = {.setup = suite->setup_count - 1, .play = play};
    const conform_setup *setup = &suite->setups[c.setup];
    size_t used = (size_t)snprintf(c.name, sizeof(c.name), "%s/", setup->name);
    va_list args;
    va_start(args, format);
    vsnprintf(c.name + used, sizeof(c.name) - used, format, args);
    va_end(args);
    for (char *at = c.name; *at; at++)
        *at = (char)(*at == ' ' ? '-' : tolower((unsigned char)*at));
    if (!(bears_on & setup->wants) || !conform_passes_filter(suite->filter, c.name))
        return;

    if (suite->count == suite->capacity) {
        suite->capacity = 2 * suite->capacity + 256;
        suite->cases = cli_realloc(suite->cases, suite->capacity * sizeof(c));
    }
    c.scene = scene ? memcpy(cli_calloc(1, scene_bytes), scene, scene_bytes) : NULL;
    suite->cases[suite->count++] = c;
}

static void add_setup(conform_suite *suite, const char *name, const td_device_info *info,
                      unsigned wants)
{
    suite->setups = cli_realloc(suite->setups, ++suite->setup_count * sizeof(conform_setup));
    conform_setup *setup = &suite->setups[suite->setup_count - 1];
    *setup = (conform_setup){.info = *info, .wants = wants};
    snprintf(setup->name, sizeof(setup->name), "%s", name);

    conform_list_copies(suite);
    conform_list_rows(suite);
    conform_list_route(suite);
    conform_list_elementwise(suite);
    conform_list_recurrent(suite);
    conform_list_matmul(suite);
    conform_list_folds(suite);
    conform_list_attention(suite);
    conform_list_layers(suite);
    conform_list_models(suite);
}

static void add_instruction_sets(conform_suite *suite)
{
    td_device_info info = suite->info;
    info.threads = CPU_THREADS;
    for (size_t i = 0; td_isa_level(suite->info.isa, i, &info.isa); i++)
        add_setup(suite, td_isa_name(info.isa), &info, EVERYTHING);
}

static void add_variants(conform_suite *suite)
{
    const uint32_t direct = TD_VARIANT_BIT(TD_VARIANT_DIRECT),
                   others = suite->info.variants & ~direct;
    for (td_variant variant = 0; variant < TD_VARIANTS; variant++) {
        const td_variant_traits *traits = td_variant_traits_of(variant);
        td_device_info info = suite->info;
        td_variant_isolate(&info, variant);
        if (variant == TD_VARIANT_PORTABLE)
            add_setup(suite, traits->name, &info, EVERYTHING);
        else if (others & TD_VARIANT_BIT(variant))
            add_setup(suite, traits->name, &info,
                      CONFORM_LAYER |
                          (traits->op == TD_OP_KINDS ? CONFORM_COPY - 1 : CONFORM_OP(traits->op)));
    }
    if (others)
        add_setup(suite, "default", &suite->info, CONFORM_LAYER | CONFORM_MODEL | CONFORM_SCHEDULE);
    if (suite->info.variants & direct) {
        td_device_info info = suite->info;
        info.variants = others;
        add_setup(suite, "staged", &info, CONFORM_MAPPED);
    }
}

conform_suite conform_suite_make(const td_device_info *info, const char *filter)
{
    conform_suite suite = {.info = *info, .filter = filter};
    if (info->kind == TD_DEVICE_CPU)
        add_instruction_sets(&suite);
    else
        add_variants(&suite);
    return suite;
}

void conform_suite_free(conform_suite *suite)
{
    for (size_t i = 0; i < suite->count; i++)
        free(suite->cases[i].scene);
    free(suite->cases);
    free(suite->setups);
}

uint64_t conform_case_seed(const conform_case *c, uint64_t seed)
{
    return td_hash_text(td_mix_u64(seed), strchr(c->name, '/'));
}
