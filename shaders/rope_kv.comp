#version 450
#extension GL_GOOGLE_include_directive : require
#define ARGS td_rope_kv_args
#include "entry.glsl"

READS(1, float, inputs);
READS(2, float, norm_weights);
WRITES(3, float, outputs);
WRITES(4, uint, bank0);
WRITES(5, uint, bank1);
WRITES(6, uint, bank2);
WRITES(7, uint, bank3);

#include "gpu/rope_kv.h"
