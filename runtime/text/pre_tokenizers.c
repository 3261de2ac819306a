#include "text/pre_tokenizers.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "text/split.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

/* The patterns of OpenAI's cl100k and o200k, which later models vary. */
#define LIKE_CL100K(letters, digits) \
    CONTRACTION "|" LEAD "[" letters "]+|" digits "| ?[^\\s" letters "\\p{N}]+[\\r\\n]*|" SPACES
#define CL100K LIKE_CL100K("\\p{L}", "\\p{N}{1,3}")
#define LIKE_O200K(ending, digits)                                                 \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES

#define DEEPSEEK_CJK "[\\x{4e00}-\\x{9fa5}\\x{800}-\\x{4e00}\\x{ac00}-\\x{d7ff}]+"
#define DEEPSEEK_PUNCTUATION \
    "!-/:-~\\x{ff01}-\\x{ff0f}\\x{ff1a}-\\x{ff5e}\\x{2018}-\\x{201f}\\x{3000}-\\x{3002}"

/* Most letters that have two cases, but no category of Unicode's. */
#define DEEPSEEK_LETTERS                                                                      \
    "\\x{41}-\\x{5a}\\x{61}-\\x{7a}\\x{b5}\\x{c0}-\\x{d6}\\x{d8}-\\x{f6}\\x{f8}-\\x{1ba}"     \
    "\\x{1bc}-\\x{1bf}\\x{1c4}-\\x{293}\\x{295}-\\x{2af}\\x{370}-\\x{373}\\x{376}\\x{377}"    \
    "\\x{37b}-\\x{37d}\\x{37f}\\x{386}\\x{388}-\\x{38a}\\x{38c}\\x{38e}-\\x{3a1}"             \
    "\\x{3a3}-\\x{3f5}\\x{3f7}-\\x{481}\\x{48a}-\\x{52f}\\x{531}-\\x{556}\\x{10a0}-\\x{10c5}" \
    "\\x{13a0}-\\x{13f5}\\x{13f8}-\\x{13fd}\\x{1c90}-\\x{1cba}\\x{1cbd}-\\x{1cbf}"            \
    "\\x{1d00}-\\x{1d2b}\\x{1d6b}-\\x{1d77}\\x{1d79}-\\x{1d9a}\\x{1e00}-\\x{1f15}"            \
    "\\x{1f18}-\\x{1f1d}\\x{1f20}-\\x{1f45}\\x{1f48}-\\x{1f4d}\\x{1f50}-\\x{1f57}\\x{1f59}"   \
    "\\x{1f5b}\\x{1f5d}\\x{1f5f}-\\x{1f7d}\\x{1f80}-\\x{1fb4}\\x{1fb6}-\\x{1fbc}\\x{1fbe}"    \
    "\\x{1fc2}-\\x{1fc4}\\x{1fc6}-\\x{1fcc}\\x{1fd0}-\\x{1fd3}\\x{1fd6}-\\x{1fdb}"            \
    "\\x{1fe0}-\\x{1fec}\\x{1ff2}-\\x{1ff4}\\x{1ff6}-\\x{1ffc}\\x{2102}\\x{2107}"             \
    "\\x{210a}-\\x{2113}\\x{2115}\\x{2119}-\\x{211d}\\x{2124}\\x{2126}\\x{2128}"              \
    "\\x{212a}-\\x{212d}\\x{212f}-\\x{2134}\\x{2139}\\x{213c}-\\x{213f}\\x{2145}-\\x{2149}"   \
    "\\x{214e}\\x{2183}\\x{2184}\\x{2c00}-\\x{2c7b}\\x{2c7e}-\\x{2ce4}\\x{2ceb}-\\x{2cee}"    \
    "\\x{2cf2}\\x{2cf3}\\x{a640}-\\x{a66d}\\x{a680}-\\x{a69b}\\x{a722}-\\x{a76f}"             \
    "\\x{a771}-\\x{a787}\\x{a78b}-\\x{a78e}\\x{ab70}-\\x{abbf}\\x{fb00}-\\x{fb06}"            \
    "\\x{fb13}-\\x{fb17}\\x{ff21}-\\x{ff3a}\\x{ff41}-\\x{ff5a}\\x{10400}-\\x{1044f}"          \
    "\\x{104b0}-\\x{104d3}\\x{104d8}-\\x{104fb}\\x{10c80}-\\x{10cb2}\\x{10cc0}-\\x{10cf2}"    \
    "\\x{118a0}-\\x{118df}\\x{1e900}-\\x{1e943}"

static const td_pre_tokenizer known[] = {
    {" gpt-2 phi-2 ", .patterns = {TD_PATTERN_GPT2}},
    {" olmo mpt ", .patterns = {TD_PATTERN_GPT2}, .composes = true},
    {" smollm starcoder refact ", .patterns = {TD_PATTERN_DIGIT, TD_PATTERN_GPT2}},
    {" command-r ", .patterns = {TD_PATTERN_DIGIT, TD_PATTERN_GPT2}, .composes = true},
    {" falcon ", .patterns = {"[\\p{P}$+<=>^`|~]+", TD_PATTERN_GPT2, "[0-9]{3}"}},
    {" dbrx ", .patterns = {CL100K}},
    {" smaug-bpe glm4 glm5 ", .patterns = {CL100K}, .whole_words = true},
    {" llama-bpe llama3 llama-v3 lfm2 ", .patterns = {CL100K}, .whole_words = true,
     .adds_bos = true},
    {" qwen2 deepseek-r1-qwen ", .patterns = {LIKE_CL100K("\\p{L}", "\\p{N}")}, .composes = true},
    {" qwen35 ", .patterns = {LIKE_CL100K("\\p{L}\\p{M}", "\\p{N}")}},
    {" gpt-4o ", .patterns = {LIKE_O200K(CONTRACTION "?", "\\p{N}{1,3}")}},
    {" tekken pixtral ", .patterns = {LIKE_O200K("", "\\p{N}")}, .whole_words = true,
     .adds_bos = true},
    {" deepseek-coder ",
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_CJK, TD_PATTERN_DIGIT}},
    {" deepseek-llm ",
     .patterns = {"[\\r\\n]", "\\s?[" DEEPSEEK_LETTERS "]+", "\\s?[" DEEPSEEK_PUNCTUATION "]+",
                  "\\s+$", DEEPSEEK_CJK, TD_PATTERN_DIGIT}},
};

const td_pre_tokenizer *td_pre_tokenizer_find(const char *name)
{
    char word[64];
    snprintf(word, sizeof(word), " %s ", name);
    for (size_t i = 0; i < TD_COUNT(known); i++) {
        if (strstr(known[i].names, word))
            return &known[i];
    }
    return NULL;
}
