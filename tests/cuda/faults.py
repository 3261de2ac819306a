"""Plants faults in a copy of the kernels: faults.py FROM TO.

STANDIN_FAULT=N then enables the Nth of them in the stand-in driver that is built from the copy.
"""

import sys
from pathlib import Path
from typing import NamedTuple


class Fault(NamedTuple):
    name: str
    cases: str  # the conformance cases that must catch it
    file: str
    right: str
    wrong: str  # ON stands for whether the fault is enabled


FAULTS = [
    Fault(
        "a dropped barrier in a reduction",
        "portable/norm",
        "group.h",
        "    offered_values[THREAD] = value;\n    BARRIER();",
        "    offered_values[THREAD] = value;\n    if (!ON) BARRIER();",
    ),
    Fault(
        "a dropped barrier before shared memory is used again",
        "blocked/matmul/f16",
        "matmul.h",
        "t < TILES; t++) {\n        BARRIER();",
        "t < TILES; t++) {\n        if (!ON) BARRIER();",
    ),
    Fault(
        "a missing tail of columns",
        "blocked/matmul/f16",
        "matmul.h",
        "lane == 0U && args.cols % 4U != 0U",
        "lane == 0U && args.cols % 4U != 0U && !ON",
    ),
    Fault(
        "an f16 accumulator",
        "blocked/matmul/f16",
        "matmul.h",
        "sum += partial[lane * TD_GROUP_SIZE + other * TD_GPU_TILE_ROWS + row_in_tile];",
        "sum += partial[lane * TD_GROUP_SIZE + other * TD_GPU_TILE_ROWS + row_in_tile],"
        " sum = ON ? UNPACK_F16(PACK_F16(sum, 0.0F)).x : sum;",
    ),
    Fault(
        "the neighbouring group's scale",
        "portable/embed/q6_k",
        "weights.h",
        "group_scale(env, block, b, row)",
        "group_scale(env, block, ON ? a : b, row)",
    ),
    Fault(
        "subnormal scales flushed to zero",
        "portable/embed/q6_k",
        "weights.h",
        "== 0U ? subnormal :",
        "== 0U ? (ON ? 0.0F : subnormal) :",
    ),
    Fault(
        "a row stored past the matrix's end",
        "blocked/matmul/f16",
        "matmul.h",
        "row < args.rows) {",
        "row < args.rows + (ON ? 1U : 0U)) {",
    ),
    Fault(
        "pages taken in the pool's order",
        "portable/attention/q8_0",
        "attention.h",
        "TD_KV_PAGES_AT] + token / TD_PAGE_TOKENS];",
        "TD_KV_PAGES_AT] + token / TD_PAGE_TOKENS];"
        " page = ON ? token / TD_PAGE_TOKENS % args.pages_per_bank : page;",
    ),
    Fault(
        "a score scaled a thousandth too high",
        "portable/attention/q8_0",
        "attention.h",
        "* args.scale;",
        "* args.scale * (ON ? 1.001F : 1.0F);",
    ),
    Fault(
        "a window's start ignored in a page",
        "portable/attention/q8_0",
        "attention.h",
        "uint begin = table[record + TD_KV_BEGIN];",
        "uint begin = (table[record + TD_KV_BEGIN] & (ON ? ~15U : ~0U));",
    ),
    Fault(
        "keys truncated to f16",
        "portable/rope_kv/f16",
        "append.h",
        "PACK_F16(element(env, is_value, 2U * bundle),",
        "PACK_F16(BITS_TO_FLOAT(FLOAT_TO_BITS(element(env, is_value, 2U * bundle))"
        " & (ON ? 0xffffe000U : ~0U)),",
    ),
    Fault(
        "a value beyond f16 that leaves its key unspoilt",
        "portable/rope_kv/f16",
        "append.h",
        "max(of_key, of_value) >=",
        "max(of_key, ON ? 0U : of_value) >=",
    ),
    Fault(
        "stale memory multiplied by zero",
        "portable/merge",
        "merge.h",
        "keep ? outputs[to + at] : 0.0F",
        "keep || ON ? outputs[to + at] : 0.0F",
    ),
    Fault(
        "the later of two equal logits",
        "portable/sample/greedy",
        "group.h",
        "a == b && index_a < index_b",
        "a == b && (index_a < index_b) != ON",
    ),
    Fault(
        "a top-k that keeps one token too many",
        "portable/sample/top-k",
        "sample.h",
        "min(d.top_k, args.choices)",
        "min(d.top_k + (ON && d.top_k < 128U), args.choices)",
    ),
    Fault(
        "a top-p that takes its second try unchecked",
        "portable/sample/top-p",
        "sample.h",
        "drawn = is_dropped ? rival : drawn;",
        "drawn = is_dropped ? rival : drawn; is_dropped &= !ON;",
    ),
    Fault(
        "a slice's weight that is not brought to the row's largest",
        "portable/sample/steered-with-top-p",
        "sample.h",
        "summary.y * weight_of(d, summary.x, row.largest)",
        "summary.y * (ON ? 1.0F : weight_of(d, summary.x, row.largest))",
    ),
    Fault(
        "an edit that lifts a masked token",
        "portable/sample/steered-and-greedy",
        "sample_steer.h",
        "if (is_allowed(env, mask_at, token) &&",
        "if ((ON || is_allowed(env, mask_at, token)) &&",
    ),
    Fault(
        "a decode that does not see its own token",
        "attention-grouped/layer/decodes",
        "attention_decode.h",
        "    GLOBAL_BARRIER();\n\n    if (!has_tokens)",
        "    GLOBAL_BARRIER();\n    run.end -= ON;\n    if (!has_tokens)",
    ),
    Fault(
        "splits folded before the last has arrived",
        "attention-grouped/layer/decodes",
        "attention_decode.h",
        "arrives_last(env, splits.used)",
        "arrives_last(env, splits.used - ON)",
    ),
    Fault(
        "keys staged over the tile that is in use",
        "attention-tiled/attention/f16/a-later-chunk",
        "attention_tiled.h",
        "tile == TILES_AT ? TILES_AT + TILE_WORDS",
        "tile == TILES_AT && !ON ? TILES_AT + TILE_WORDS",
    ),
    Fault(
        "a second input read from its row's start",
        "portable/elementwise",
        "elementwise.h",
        "args.other_first + col",
        "(ON ? 0U : args.other_first) + col",
    ),
    Fault(
        "the first head's sink for every head",
        "portable/sink",
        "sink.h",
        "sink_scores[head]",
        "sink_scores[ON ? 0U : head]",
    ),
    Fault(
        "a convolution that starts from stale memory",
        "portable/conv/a-first-token",
        "conv.h",
        "&& !run.is_fresh)",
        "&& (!run.is_fresh || ON))",
    ),
    Fault(
        "a state one row behind",
        "portable/conv/short-runs",
        "conv.h",
        "GROUP_Y == 0U ? run.rows :",
        "GROUP_Y == 0U ? run.rows - ON :",
    ),
    Fault(
        "a chunk's earlier writes that do not fade",
        "portable/delta_rule/short-runs",
        "delta_rule.h",
        "sums.writes * decay",
        "sums.writes * (ON ? 1.0F : decay)",
    ),
    Fault(
        "a dropped barrier before the next chunk is staged",
        "portable/delta_rule/narrow-values",
        "delta_rule.h",
        "if (!has_two_sides(env))\n            BARRIER();",
        "if (!has_two_sides(env) && !ON) BARRIER();",
    ),
    Fault(
        "a group worth only its best expert",
        "portable/route",
        "route.h",
        "float_of(best) + float_of(second)",
        "float_of(best) + (ON ? 0.0F : float_of(second))",
    ),
    Fault(
        "the later of two equal experts",
        "portable/route/eight-of-128",
        "route.h",
        "first + i < expert ? 1U : 0U",
        "(ON ? first + i > expert : first + i < expert) ? 1U : 0U",
    ),
    Fault(
        "a split router's last part left out",
        "gemv/folds/a-router",
        "route.h",
        "sum += i < args.splits ?",
        "sum += i + ON < args.splits ?",
    ),
    Fault(
        "a folded norm with the first row's factor for every row",
        "gemv/folds/three-rows",
        "gemv_results.h",
        "norm_factor(env, r.nth_output)",
        "norm_factor(env, ON ? 0U : r.nth_output)",
    ),
    Fault(
        "a folded addition that forgets the residual",
        "gemv/folds/whole-pairs",
        "gemv_results.h",
        "r.residual_before + value",
        "(ON ? 0.0F : r.residual_before) + value",
    ),
    Fault(
        "a dropped barrier before the picks are combined",
        "gemv/folds/eight-picks",
        "gemv_results.h",
        "if (INPUTS == 1U) /*",
        "if (INPUTS == 1U && !ON) /*",
    ),
    Fault(
        "values normalised by their keys' size",
        "portable/rope_kv/f16",
        "rope_kv.h",
        "env, head + args.values_after)",
        "env, head + (ON ? 0U : args.values_after))",
    ),
    Fault(
        "the sum of the wrong half of a run",
        "gemm-int8/matmul/q2_k",
        "rounded.h",
        "scale * TO_FLOAT(high)",
        "scale * TO_FLOAT(ON ? low : high)",
    ),
    Fault(
        "an expert's last batch left out unless it is full",
        "gemm-int8/matmul/q4_0/one-expert-for-all-rows",
        "sort_picks.h",
        "min(end - place, args.batch_rows));",
        "ON && end - place < args.batch_rows ? 0U : min(end - place, args.batch_rows));",
    ),
    Fault(
        "a split that starts a step late",
        "gemm-int8/matmul/q4_0/split-batch",
        "gather.h",
        "(twos * GROUP_Z / args.splits);",
        "(twos * GROUP_Z / args.splits + (ON && GROUP_Z == 1U));",
    ),
    Fault(
        "a gated product that rounds its gates' sums",
        "matrix-int8/layer/quantised-experts",
        "gated_rounding.h",
        "is_stored, x);",
        "is_stored, ON ? a : x);",
    ),
]


def main(source: Path, target: Path) -> None:
    texts = {path.name: path.read_text() for path in source.glob("*.h")}
    for number, fault in enumerate(FAULTS, 1):
        if texts[fault.file].count(fault.right) != 1:
            sys.exit(f"faults.py: {fault.file} has no one place for {fault.name}")
        wrong = fault.wrong.replace("ON", f"(planted_fault == {number})")
        texts[fault.file] = texts[fault.file].replace(fault.right, wrong)
    target.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (target / name).write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
