# SmolLM2-135M-Instruct on one CPU thread, under a chat load. run.sh runs it, and then an agent's load.
name: smollm2
context_length: 8192 # the model's own
concurrency: [1, 2, 4]
prompt_length: 256
max_tokens: 64
repeats: 6
server_starts: 6
arms:
  - arm: "ollama-{quantization}"
    backend: ollama
    url: 127.0.0.1:11435
    quantization: [q8_0, q4_K_M]
    model: "smollm2:{quantization}"
    extra_body: { options: { num_thread: 1 } }
    server:
      command: ollama serve
      env: { OLLAMA_MODELS: models/ollama, OLLAMA_NUM_PARALLEL: 4, OLLAMA_NO_CLOUD: 1 }
  - arm: "vllm-{quantization}"
    backend: vllm
    url: 127.0.0.1:8001
    quantization: bf16 # the original weights
    model: smollm2
    server:
      command: >-
        vllm serve models/hf --served-model-name {model} --host 127.0.0.1 --port 8001
        --max-model-len {context_length} --enable-prompt-tokens-details
      env:
        VLLM_CPU_KVCACHE_SPACE: 1
        VLLM_CPU_OMP_THREADS_BIND: nobind
        OMP_NUM_THREADS: 1
        VLLM_HOST_IP: 127.0.0.1
        VLLM_NO_USAGE_STATS: 1
