#version 450
#extension GL_GOOGLE_include_directive : require
#define ARGS td_rows_args
#include "entry.glsl"

READS(1, uint, inputs);
WRITES(2, uint, outputs);

#include "gpu/move_rows.h"
