/* What every kernel in this folder may use.
 *
 * They are written in the common subset of GLSL, OpenCL C and CUDA, behind the names that each
 * language's dialect header defines. An entry point declares `args`, the constants, and the buffers
 * and arrays of abi/kernels.h, and calls run_kernel(). Those are global in GLSL but not in OpenCL
 * C, so a function that touches them takes ENV first, and is passed `env`. There are no pointers.
 * Barriers must be reached by all or none, and a kernel with one ends with END_OF_KERNEL().
 * Portable kernels assume no subgroup width, and no 8- or 16-bit types. */

FUNCTION uint list_count(ENV)
{
    return table[TD_LIST_COUNT(args.list)];
}

FUNCTION uint record_at(ENV, uint index, uint words)
{
    return table[TD_LIST_AT(args.list)] + index * words;
}

FUNCTION float signed_byte(uint bits)
{
    return TO_FLOAT(TO_INT(bits << 24) >> 24);
}
