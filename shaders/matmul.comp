#version 450
#extension GL_GOOGLE_include_directive : require
#define ARGS td_matmul_args
#include "entry.glsl"
#include "layout.glsl"

READS(1, uint, weights);
READS(2, float4, inputs);
READS(3, float, bias);
READS(4, uint, expert_map);
WRITES(5, float, outputs);

layout(constant_id = TD_CONSTANT_INPUTS) const uint INPUTS = 1;
layout(constant_id = TD_CONSTANT_TILES) const uint TILES = 1;
shared float partial[TD_GPU_MAX_INPUTS * TD_GROUP_SIZE];

#include "gpu/matmul.h"
