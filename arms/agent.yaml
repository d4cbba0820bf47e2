# Coding agents, on the simulator with and without its prefix cache.
shared_prefix_length: 20000
shared_prefixes: 2 # two kinds of agent, each with its own system prompt
turn_length: 300 # what each later turn adds
turns: 8
think_time_s: 0.05..0.3 # the tools' time
max_tokens: 48
concurrency: 4
repeats: 3
backend: sim
arms:
  - arm: cache
    sim: { prefill_tok_s: 200000, batch_tokens: 8192 }
  - arm: no-cache
    sim: { prefill_tok_s: 200000, batch_tokens: 8192, prefix_cache: false }
