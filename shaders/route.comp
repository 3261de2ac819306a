#version 450
#extension GL_GOOGLE_include_directive : require
#define ARGS td_choose_args
#include "entry.glsl"

READS(1, float, inputs);
WRITES(2, uint, expert_map);
WRITES(3, float, pick_weights);

#include "gpu/route.h"
