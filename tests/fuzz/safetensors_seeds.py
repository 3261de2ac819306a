"""One file, and two shards with their index."""

import json

import numpy as np
from files import write_seed
from safetensors.numpy import save

CONFIG = b'{"a": [1, 2.5e3, null, "\\u0000"], "b": {"c": true}}'
first = {"w": np.ones((2, 3), np.float32), "x": np.ones(4, np.float16)}
second = {"y": np.ones((1, 2, 2), np.int64), "z": np.ones((0, 2), np.float32)}
index = json.dumps({"weight_map": {"w": "a", "y": "b", "x": "a", "z": "b"}}).encode()

write_seed("whole", CONFIG, save(first | second, {"format": "pt"}))
write_seed("shards", CONFIG, b"", index, save(first), save(second))
