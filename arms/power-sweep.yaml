# Which power cap gives the most tokens a joule? One running Ollama, one NVIDIA GPU.
# Try it first: streambench check arms/power-sweep.yaml
name: power-sweep
backend: ollama
model: mistral
power_cap_w: [60%, 70%, 80%, 90%, 100%] # of the card's default limit; or watts, such as 250
# gpu: 0                                # needed where there are several
concurrency: 1
prompt_length: 256
max_tokens: 256
duration_s: 15 # a power sensor updates ten times a second, so short rounds give no figure
repeats: 5
