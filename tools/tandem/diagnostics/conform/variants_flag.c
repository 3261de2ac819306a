#include "diagnostics/conform/variants_flag.h"

#include <stdio.h>
#include <string.h>

#include "common/cli.h"

#define ALWAYS (TD_VARIANT_BIT(TD_VARIANT_PORTABLE) | TD_VARIANT_BIT(TD_VARIANT_DIRECT))

void conform_name_variants(uint32_t variants, char *text, size_t capacity)
{
    size_t used = strlen(text);
    for (td_variant v = 0, count = 0; v < TD_VARIANTS && used < capacity; v++) {
        if (variants & TD_VARIANT_BIT(v) && v != TD_VARIANT_DIRECT)
            used += (size_t)snprintf(text + used, capacity - used, "%s%s", count++ ? "," : "",
                                     td_variant_traits_of(v)->name);
    }
}

const char *conform_store_variants(const cli_flag *flag, const char *value, void *field,
                                   char wanted[96])
{
    (void)flag;
    uint32_t *variants = field;
    *variants = ALWAYS;
    for (size_t length;; value += length + 1) {
        length = strcspn(value, ",");
        td_variant v = 0;
        while (v < TD_VARIANTS && (strlen(td_variant_traits_of(v)->name) != length ||
                                   strncmp(td_variant_traits_of(v)->name, value, length) != 0))
            v++;
        if (v == TD_VARIANTS)
            break;
        *variants |= TD_VARIANT_BIT(v);
        if (!value[length])
            return NULL;
    }
    snprintf(wanted, 96, "some of ");
    conform_name_variants(~0U, wanted, 96);
    return wanted;
}

bool conform_keep_variants(uint32_t variants, td_device_info *info)
{
    uint32_t missing = variants & ~info->variants & ~ALWAYS;
    if (missing) {
        char names[256] = "";
        conform_name_variants(missing, names, sizeof(names));
        return !cli_fail(CLI_FAILED, "%s does not have the variant %s", td_device_id_of(info).text,
                         names);
    }
    if (variants)
        info->variants &= variants;
    return true;
}
