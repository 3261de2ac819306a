/* A profile as versioned JSON; docs/placement.md describes it. */
#ifndef TD_PROFILE_FILE_H
#define TD_PROFILE_FILE_H

#include <stdbool.h>

#include "base/error.h"
#include "sched/costs.h"

/* What a profile's figures depend on. */
typedef struct td_profile_key {
    char device[320], driver[320], cpu[320];
    char model[192], formats[192];
    uint32_t threads;
} td_profile_key;

typedef struct td_profile {
    td_profile_key key;
    bool is_quick;
    td_costs costs;
} td_profile;

/* NULL if they are the same, else the name of a field in which they differ. */
const char *td_profile_key_difference(const td_profile_key *a, const td_profile_key *b);

/* Checks every figure. The error names the file and the fault. */
tandem_status td_profile_read(const char *path, td_profile *out, tandem_error *err);

/* False if the file holds something other than a profile, of whatever version. */
bool td_profile_may_replace(const char *path);

/* Readers see the old file or the new one. */
tandem_status td_profile_write(const char *path, const td_profile *profile, tandem_error *err);

#endif
