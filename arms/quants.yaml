# Two made-up quantizations on the simulator, for the tutorial. For real ones, give a backend and a model in place of sim.
backend: sim
concurrency: [1, 4]
prompt_length: 256
max_tokens: 64
repeats: 4
arms:
  - arm: q8
    sim: { decode_tok_s: 100 }
  - arm: q4 # faster, but it serves only two streams at once
    sim: { decode_tok_s: 140, slots: 2 }
