# Retrieval: shared instructions, then passages of mixed length, and short answers.
backend: vllm
load: poisson
rate: [1, 2, 4]
duration_s: 60
prefix_cache: shared
shared_prefix_length: 500
prompt_length: { mean: 3000, stdev: 1200, min: 800, max: 7000 }
max_tokens: 50..400
slo: { ttft_ms: 1000, decode_tok_s: 20 }
