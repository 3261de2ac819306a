"""A name with the files of each kind of repository, and the head of a reply."""

from files import write_seed

FOLDER = "config.json\ntokenizer.json\nmodel.safetensors.index.json\na/1.safetensors"
GGUFS = "m-Q4_K_M.gguf\nmtp-m-F16.gguf\nQ8_0/m-00001-of-00002.gguf\nQ8_0/m-00002-of-00002.gguf"
HEAD = (
    'HTTP/2 206\nContent-Length: 5\nContent-Range: bytes 5-9/10\nETag: W/"ab"\nRetry-After: 1\n'
    'X-Linked-ETag: "ab"\nX-Linked-Size: 10\nX-Error-Code: GatedRepo\nX-Error-Message: No\n'
    'RateLimit: "api";r=0;t=55, "pages";r=3;t=9\nRetry-After: Wed, 21 Oct 2015 07:28:00 GMT'
)
for n, name in enumerate(["hf:a/b", "hf:a/b@refs/pr/1:q8_0", "hf:a/b:m-Q4_K_M.gguf"]):
    for k, lines in enumerate([FOLDER, GGUFS, HEAD]):
        write_seed(f"{n}-{k}", f"{name}\n{lines}".encode())
