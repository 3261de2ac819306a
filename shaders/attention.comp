#version 450
#extension GL_GOOGLE_include_directive : require
#define ARGS td_attention_args
#include "entry.glsl"

READS(1, float, inputs);
WRITES(2, float, parts);
READS(3, uint, bank0);
READS(4, uint, bank1);
READS(5, uint, bank2);
READS(6, uint, bank3);

shared float query[TD_MAX_HEAD_DIM], token_weight[TD_GROUP_SIZE];
shared uint value_bank[TD_GROUP_SIZE], value_at[TD_GROUP_SIZE];

#include "gpu/attention.h"
