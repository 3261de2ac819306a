"""A body with most of its fields, for each protocol, streamed and not."""

import json

from agent_model import FULL_BODIES, MESSAGES, RESPONSES
from files import write_seed

FUNCTION = {"name": "f", "parameters": {"type": "object"}}
CHAT = {
    "messages": [
        {"role": "system", "content": "x-anthropic-billing-header: a=1; b=2;\n\ud83d"},
        {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]},
        {"role": "user", "content": [{"type": "text", "text": "a"}]},
    ],
    "tools": [{"type": "function", "function": FUNCTION}],
    "options": {"num_predict": -2, "typical_p": 1, "stop": ["a"]},
    "structured_outputs": {"json": "{}"},
    "logit_bias": [[1, False]],
    "unknown": 2**64,
}
COMPLETION = {"prompt": ["a", [1]], "n": 2, "logprobs": 1, "guided_choice": ["a"]}

for index, body in enumerate([FULL_BODIES[RESPONSES], FULL_BODIES[MESSAGES], CHAT, COMPLETION]):
    for stream in (False, True):
        text = json.dumps(body | {"stream": stream})
        write_seed(f"{index}-{stream}", bytes([index]) + text.encode())
