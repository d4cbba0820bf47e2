# One GPU, two servers in turn, 3 quantizations × 5 caps each: 30 arms and 210 cells.
#   streambench check arms/ollama-vs-vllm.yaml
#   nohup streambench run arms/ollama-vs-vllm.yaml --out out/weekend &   # the same again finishes it
name: ollama-vs-vllm
power_cap_w: auto
concurrency: [1, 2, 4, 8, 16, 32, 64]
prompt_length: 1024
max_tokens: 256
repeats: 5
arms:
  - arm: "ollama-{quantization}-{power_cap_w}"
    backend: ollama
    url: 127.0.0.1:11435 # beside the port of an Ollama service, which should hold no model
    quantization: [q4_K_M, q8_0, fp16]
    model: "mistral:7b-instruct-v0.3-{quantization}"
    server:
      command: ollama serve
      env: { OLLAMA_NUM_PARALLEL: 64 }
  - arm: "vllm-{quantization}-{power_cap_w}"
    backend: vllm
    server:
      command: vllm serve {model} --host 127.0.0.1 --port 8000 --max-model-len 2048
    arms:
      - { quantization: awq, model: ./models/mistral-7b-awq }
      - { quantization: fp8, model: ./models/mistral-7b-fp8 }
      - { quantization: bf16, model: mistralai/Mistral-7B-Instruct-v0.3 }
