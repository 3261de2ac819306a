/* The start of every entry point, which defines ARGS first. Inputs are `readonly`: synchronisation
 * validation relies on that. */
#include "gpu/dialect.h"

#include "abi/dispatch.h"
#include "abi/layout.h"
#include "abi/page.h"
#include "abi/table.h"

#define READS(index, type, name) layout(binding = index, std430) readonly buffer name##_block { type name[]; }
#define WRITES(index, type, name) layout(binding = index, std430) buffer name##_block { type name[]; }

layout(local_size_x = TD_GROUP_SIZE) in;
layout(push_constant, std430) uniform args_block { ARGS args; };
READS(0, uint, table);

shared float reduce_f[TD_GROUP_SIZE];
shared uint reduce_u[TD_GROUP_SIZE];

#include "gpu/group.h"

void run_kernel(ENV);

void main()
{
    run_kernel(0U);
}
