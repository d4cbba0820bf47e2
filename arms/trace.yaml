# Replays a trace's arrivals and lengths. The file here is made up; Mooncake, Azure, BurstGPT and Bailian files open as they are.
backend: vllm
load: trace
trace_file: trace.jsonl
speedup: [1, 2]
length_scale: 0.5
repeats: 3
