# SmolLM2-135M-Instruct on one CPU thread. Run it from this folder, after ./prepare.sh.
name: smollm2
concurrency: [1, 2, 4]
prompt_length: 64
max_tokens: 32
repeats: 8
server_starts: 8
fidelity: ollama-f16
arms:
  - arm: "ollama-{quantization}"
    backend: ollama
    url: 127.0.0.1:11435
    quantization: [f16, q8_0, q4_K_M]
    model: "smollm2:{quantization}"
    extra_body: { options: { num_thread: 1 } }
    server:
      command: ollama serve
      env: { OLLAMA_MODELS: models/ollama, OLLAMA_NUM_PARALLEL: 4, OLLAMA_NO_CLOUD: 1 }
  - arm: "llamacpp-{quantization}"
    backend: llamacpp
    url: 127.0.0.1:8081
    quantization: [f16, q8_0, q4_K_M]
    model: smollm2
    server:
      command: >-
        llama-server -m models/{quantization}.gguf --alias {model} --host 127.0.0.1 --port 8081
        -np 4 -c 4096 -t 1 -tb 1 --offline --no-webui --metrics
  - arm: "vllm-{quantization}"
    backend: vllm
    url: 127.0.0.1:8001
    quantization: bf16 # the original weights
    model: smollm2
    server:
      command: >-
        vllm serve models/hf --served-model-name {model} --host 127.0.0.1 --port 8001
        --max-model-len 512 --enforce-eager
      env:
        VLLM_CPU_KVCACHE_SPACE: 1
        VLLM_CPU_OMP_THREADS_BIND: nobind
        OMP_NUM_THREADS: 1
        VLLM_HOST_IP: 127.0.0.1
        VLLM_NO_USAGE_STATS: 1
