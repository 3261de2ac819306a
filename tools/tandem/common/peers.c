#include "common/peers.h"

#include <string.h>

/* clang-format off */
static const cli_advice flags[] = {
    {"-m --model", "give the model's path with no flag before it", "MODEL"},
    {"-hf -hfr --hf-repo", "give the model as hf:OWNER/NAME[:QUANT], with no flag", "MODEL"},
    {"--revision", "give the model as hf:OWNER/NAME@REVISION", "MODEL"},
    {"-c --ctx-size --max-model-len", "use --context N", "--context"},
    {"-t", "use --threads N", "--threads"},
    {"-dev -mg --main-gpu", "use --device NAME; `tandem devices` lists them", "--device"},
    {"-ngl --gpu-layers --n-gpu-layers",
     "the GPU takes all the layers that fit; limit it with --device-memory SIZE, or use "
     "--device cpu", "--device-memory"},
    {"-cmoe --cpu-moe -ncmoe --n-cpu-moe -ot --override-tensor --cpu-offload-gb",
     "what does not fit in --device-memory goes to the CPU, experts first; `tandem plan` shows it",
     "--device-memory"},
    {"--gpu-memory-utilization", "use --device-memory SIZE, such as 6G", "--device-memory"},
    {"-ts --tensor-split -sm --split-mode -tp --tensor-parallel-size -pp --pipeline-parallel-size",
     "a list such as --device cuda:0,cuda:1 shares out the layers", "--device-memory"},
    {"--swap-space -nkvo --no-kv-offload",
     "KV that outgrows the GPU goes to RAM; --host-kv-tokens N sizes that pool", "--host-kv-tokens"},
    {"-ctk -ctv --cache-type-k --cache-type-v --kv-cache-dtype", "use --kv-type f16|q8_0", "--kv-type"},
    {"-q --quantization", "a model's own format is found; --quantize q8_0|q4_0 converts", "--quantize"},
    {"-np --parallel --max-num-seqs", "use --max-running N", "--max-running"},
    {"-b --batch-size -ub --ubatch-size --max-num-batched-tokens",
     "steps are sized by their time; see --max-token-gap", "--max-token-gap"},
    {"-md --model-draft --speculative-config", "use --draft MODEL", "--draft"},
    {"--chat-template-file", "use --chat-template FILE", "--chat-template"},
    {"--slot-save-path", "use --prompt-cache DIR", "--prompt-cache"},
    {"-fa --flash-attn --jinja -cb --cont-batching --enable-prefix-caching "
     "--enable-chunked-prefill --enable-auto-tool-choice --metrics",
     "that is always on; leave it out", "--context"},
    {"--tool-call-parser --reasoning-parser",
     "the syntax is learnt from the chat template; leave it out", "--chat-template"},
    {"--trust-remote-code", "no code of a model's is ever run; leave it out", "MODEL"},
    {"-n --predict --n-predict", "use --max-tokens N", "--max-tokens"},
    {"-s", "use --seed N", "--seed"},
    {"-sys --system-prompt", "use --system TEXT", "--system"},
    {"-r --reverse-prompt", "use --stop TEXT", "--stop"},
    {"-f --file", "pipe a prompt in with < FILE, or use --input FILE for a batch", "--raw"},
    {"-i --interactive -cnv --conversation", "with no prompt, a terminal gets a chat", "--raw"},
    {"-no-cnv --no-conversation", "use --raw", "--raw"},
    {"-a --alias --served-model-name", "use --name NAME", "--name"},
    {"--embedding --embeddings --reranking --task",
     "a model's files say what it is for; leave it out", "--port"},
    {"--keepalive --sleep-idle-seconds", "use --idle-unload TIME", "--idle-unload"},
    {0},
};

static const cli_advice commands[] = {
    {"chat cli generate complete", "use `tandem run MODEL`", NULL},
    {"server start", "use `tandem serve MODEL`", NULL},
    {"download get", "use `tandem pull hf:OWNER/NAME`", NULL},
    {"ls models", "use `tandem list`", NULL},
    {"remove delete", "use `tandem rm hf:OWNER/NAME`", NULL},
    {"show info", "use `tandem plan MODEL`", NULL},
    {"quantize", "`tandem run MODEL --quantize q8_0` converts as it loads", NULL},
    {"embedding embeddings", "use `tandem embed MODEL`", NULL},
    {"version -v -V", "use `tandem --version`", NULL},
    {"--list-devices", "use `tandem devices`", NULL},
    {"-m --model -hf", "write `tandem run MODEL` or `tandem serve MODEL`", NULL},
    {0},
};
/* clang-format on */

static const cli_advice *find(const cli_advice *table, const char *word, size_t length)
{
    for (const cli_advice *advice = table; advice->theirs; advice++) {
        for (const char *name = advice->theirs; *name; name += strspn(name, " ")) {
            size_t name_length = strcspn(name, " ");
            if (name_length == length && strncmp(name, word, length) == 0)
                return advice;
            name += name_length;
        }
    }
    return NULL;
}

const cli_advice *cli_advice_for_flag(const char *word, size_t length)
{
    return find(flags, word, length);
}

const cli_advice *cli_advice_for_command(const char *word)
{
    return find(commands, word, strlen(word));
}
