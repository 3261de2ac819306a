#version 450
#extension GL_GOOGLE_include_directive : require
#define ARGS td_norm_args
#include "entry.glsl"

WRITES(1, float, residual);
READS(2, float, delta);
READS(3, float, weight);
WRITES(4, float, outputs);

#include "gpu/norm.h"
