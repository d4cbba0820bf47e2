# Which power cap gives the most tokens a joule? One running Ollama, one NVIDIA GPU.
# Try it first: streambench check arms/power-sweep.yaml
name: power-sweep
backend: ollama
model: mistral
power_cap_w: auto # five, from the card's least to its default; or a list such as [250, 300] or [70%, 100%]
# gpu: 0          # needed where there are several
concurrency: 1
prompt_length: 256
max_tokens: 256
duration_s: 15 # a power sensor may average over a second, so rounds must be much longer
repeats: 5
