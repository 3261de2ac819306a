/* Prints the forms of the hot kernels that drivers compile at run time, one to a line: the kernel,
 * a weight format or KV type, and every constant as NAME=value. SUBGROUP is left 0, and
 * cooperative matrices have sides of 16. */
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

static td_form with_matrices(td_form form)
{
    form.constants.matrix_m = form.constants.matrix_n = form.constants.matrix_k = 16;
    return form;
}

/* Quantised weights take the f32 kernel only on a device without dot products, and it decodes them
 * as the kernel for cooperative matrices does. So one of the two is enough for most formats. */
static void print_gemms(const td_format *format)
{
    const bool is_quantised = format->layout.kind == TD_LAYOUT_QUANT;
    const bool has_all_sizes =
        !is_quantised || format == td_format_by_name("Q4_K") || format == td_format_by_name("Q6_K");
    for (uint32_t inputs = 16; inputs <= TD_GEMM_MAX_INPUTS; inputs *= 2) {
        td_form form = td_layout_form(TD_KERNEL_GEMM_INT8, format->layout);
        form.constants.tiles = 2;
        if (is_quantised && (has_all_sizes || inputs > 16))
            print_form(form, format->name, inputs);
        form.kernel = TD_KERNEL_GEMM;
        if (has_all_sizes && inputs > 16)
            print_form(form, format->name, inputs);
        form.kernel = TD_KERNEL_GEMM_MATRIX;
        form.constants.tiles = inputs / 16;
        if (has_all_sizes || inputs == TD_GEMM_MAX_INPUTS)
            print_form(with_matrices(form), format->name, inputs);
    }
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
        print_gemms(format);
    }
    for (uint32_t type = TD_KV_F16; type <= TD_KV_Q8_0; type++) {
        td_form attention = {TD_KERNEL_ATTENTION_GROUPED, {.kv_type = type}};
        const char *name = type == TD_KV_F16 ? "F16" : "Q8_0";
        print_form(attention, name, 4);
        print_form(attention, name, TD_GROUPED_MAX_Q_ROWS);
        attention.kernel = TD_KERNEL_ATTENTION_DECODE;
        print_form(attention, name, 4);
        print_form(attention, name, TD_GROUPED_MAX_Q_ROWS);

        attention = (td_form){TD_KERNEL_ATTENTION_TILED, {.kv_type = type, .head_dim = 128}};
        print_form(attention, name, 4);
        attention.kernel = TD_KERNEL_ATTENTION_COOPERATIVE;
        for (uint32_t dim = 128; dim <= TD_MAX_HEAD_DIM; dim *= 2) {
            attention.constants.head_dim = dim;
            print_form(with_matrices(attention), name, 0);
        }
    }
    print_form((td_form){.kernel = TD_KERNEL_DELTA_RULE}, "F32", 0);
    print_form((td_form){.kernel = TD_KERNEL_CONV}, "F32", 0);
    print_form((td_form){.kernel = TD_KERNEL_ROUTE}, "F32", 0);
    print_form((td_form){.kernel = TD_KERNEL_NORM}, "F32", TD_NORM_FEW_PAIRS);
    print_form((td_form){.kernel = TD_KERNEL_NORM}, "F32", TD_NORM_MAX_PAIRS);
    print_form(td_layout_form(TD_KERNEL_GEMV, td_format_by_name("F32")->layout), "F32", 1);
    print_form((td_form){.kernel = TD_KERNEL_SORT_PICKS}, "F32", 0);
    print_form((td_form){.kernel = TD_KERNEL_ROUND}, "F32", 0);
    return ferror(stdout) != 0;
}
