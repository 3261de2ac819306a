/* The cases of `tandem conform`, listed for one device. */
#ifndef TD_DIAGNOSTICS_CONFORM_SUITE_H
#define TD_DIAGNOSTICS_CONFORM_SUITE_H

#include "reference/scenes.h"

#define CONFORM_NAME_MAX 128

/* What a case bears on: a bit for its op, or one of these. */
#define CONFORM_OP(kind) (1U << (kind))
#define CONFORM_COPY CONFORM_OP(TD_OP_KINDS)
#define CONFORM_LAYER (CONFORM_COPY << 1)
#define CONFORM_MODEL (CONFORM_COPY << 2)
#define CONFORM_MAPPED (CONFORM_COPY << 3)   /* as well, if it uses upload or readback memory */
#define CONFORM_SCHEDULE (CONFORM_COPY << 4) /* alone: a model that only the default setup runs */

/* One way of opening the device: with one variant, one instruction set, or as an engine would. */
typedef struct conform_setup {
    char name[32];
    td_device_info info;
    unsigned wants; /* the cases that bear on any of these */
} conform_setup;

typedef struct conform_case {
    char name[CONFORM_NAME_MAX]; /* SETUP/WHAT/.../CASE */
    size_t setup;
    td_scene_fn *play;
    void *scene;
} conform_case;

typedef struct conform_suite {
    td_device_info info;
    const char *filter;
    conform_setup *setups;
    conform_case *cases; /* setup by setup */
    size_t setup_count, count, capacity;
} conform_suite;

/* `filter` is NULL, which lets all pass, or shell patterns between commas. A name passes if one of
 * them matches a run of its whole parts, in either case. */
bool conform_passes_filter(const char *filter, const char *name);

/* Lists the cases whose names pass the filter. */
conform_suite conform_suite_make(const td_device_info *info, const char *filter);
void conform_suite_free(conform_suite *suite);

/* A case's data are the same in every setup, and whatever else runs. */
uint64_t conform_case_seed(const conform_case *c, uint64_t seed);

/* For the functions below, which list their cases for the latest setup. The scene is copied. */
TD_PRINTF(6)
void conform_add(conform_suite *suite, unsigned bears_on, td_scene_fn *play, const void *scene,
                 size_t scene_bytes, const char *format, ...);

void conform_list_matmul(conform_suite *suite);      /* and EMBED */
void conform_list_attention(conform_suite *suite);   /* and ROPE_KV and MERGE */
void conform_list_elementwise(conform_suite *suite); /* and SINK */
void conform_list_recurrent(conform_suite *suite);   /* CONV and DELTA_RULE */
void conform_list_folds(conform_suite *suite);       /* runs of ops that a GEMV takes over */
void conform_list_route(conform_suite *suite);
void conform_list_rows(conform_suite *suite); /* the other ops */
void conform_list_copies(conform_suite *suite);
void conform_list_layers(conform_suite *suite);
void conform_list_models(conform_suite *suite);

static inline const char *conform_kv_name(uint32_t kv_type)
{
    return kv_type == TD_KV_F16 ? "f16" : "q8_0";
}

#endif
