#version 450
#extension GL_GOOGLE_include_directive : require
#define ARGS td_choose_args
#include "entry.glsl"

READS(1, float, inputs);
WRITES(2, uint, slots);
WRITES(3, uint, tokens);

#include "gpu/sample.h"
