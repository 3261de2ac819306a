#version 450
#extension GL_GOOGLE_include_directive : require
#define ARGS td_embed_args
#include "entry.glsl"
#include "layout.glsl"

READS(1, uint, weights);
READS(2, uint, slots);
WRITES(3, float, outputs);

#include "gpu/embed.h"
