# A small power sweep on the built-in server and GPU. Every figure is simulated.
name: demo
backend: sim
power_cap_w: [250, 350, 450]
concurrency: 4
prompt_length: 256
max_tokens: 64
repeats: 3
probe: false
sim: { decode_tok_s: 90, ttft_ms: 40 }
