#version 450
#extension GL_GOOGLE_include_directive : require
#define ARGS td_rows_args
#include "entry.glsl"

READS(1, float, inputs);
WRITES(2, float, outputs);
READS(3, float, pick_weights);

#include "gpu/combine.h"
