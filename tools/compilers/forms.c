/* Prints the forms of the hot kernels that drivers compile at run time, one to a line: the kernel,
 * a weight format or KV type, and every constant as NAME=value. SUBGROUP is left 0. */
#include <stdio.h>

#include "gpu/lower.h"
#include "quant/format.h"

static void print_form(td_form form, const char *data, uint32_t inputs)
{
    form.constants.inputs = inputs;
    printf("%s %s", td_kernel_traits_of(form.kernel)->name, data);
#define PRINT(number, NAME, name) printf(" " #NAME "=%u", form.constants.name);
    TD_CONSTANT_LIST(PRINT)
    putchar('\n');
}

/* These differ from a format that is compiled only in a shift or an offset. */
static bool is_like_another(const td_format *format)
{
    static const char *const names[] = {"TQ2_0", "IQ1_S", "IQ2_XXS", "IQ2_S", "IQ3_XXS"};
    for (size_t i = 0; i < TD_COUNT(names); i++) {
        if (format == td_format_by_name(names[i]))
            return true;
    }
    return false;
}

int main(void)
{
    const td_format *format;
    for (size_t i = 0; (format = td_format_at(i)); i++) {
        if (format->layout.kind == TD_LAYOUT_F32 || is_like_another(format))
            continue;
        td_form gemv = td_layout_form(TD_KERNEL_GEMV, format->layout);
        print_form(gemv, format->name, 1);
        print_form(gemv, format->name, 4);
        print_form(gemv, format->name, TD_GPU_MAX_INPUTS);
        td_form gemm = td_layout_form(TD_KERNEL_GEMM, format->layout);
        gemm.constants.tiles = 2;
        print_form(gemm, format->name, 32);
        print_form(gemm, format->name, TD_GEMM_MAX_INPUTS);
    }
    for (uint32_t type = TD_KV_F16; type <= TD_KV_Q8_0; type++) {
        td_form attention = {TD_KERNEL_ATTENTION_GROUPED, {.kv_type = type}};
        print_form(attention, type == TD_KV_F16 ? "F16" : "Q8_0", 4);
        print_form(attention, type == TD_KV_F16 ? "F16" : "Q8_0", TD_GROUPED_MAX_Q_ROWS);
    }
    print_form((td_form){.kernel = TD_KERNEL_DELTA_RULE}, "F32", 0);
    print_form((td_form){.kernel = TD_KERNEL_CONV}, "F32", 0);
    print_form((td_form){.kernel = TD_KERNEL_ROUTE}, "F32", 0);
    print_form((td_form){.kernel = TD_KERNEL_NORM}, "F32", TD_NORM_FEW_PAIRS);
    print_form((td_form){.kernel = TD_KERNEL_NORM}, "F32", TD_NORM_MAX_PAIRS);
    print_form(td_layout_form(TD_KERNEL_GEMV, td_format_by_name("F32")->layout), "F32", 1);
    return ferror(stdout) != 0;
}
