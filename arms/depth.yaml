# Speed as the context fills: a short prompt, timed on top of a context that is already in the cache.
backend: llamacpp
context_depth: [0, 4096, 16384]
prompt_length: 512
max_tokens: 128
