#version 450
#extension GL_GOOGLE_include_directive : require
#define ARGS td_attention_args
#include "entry.glsl"

READS(1, float, parts);
WRITES(2, float, outputs);

#include "gpu/attention_sum.h"
