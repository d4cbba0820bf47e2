# One GGUF file on Ollama, on Ollama without its vector kernels, and on a llama.cpp that was built without any.
name: kernels
quantization: q4_K_M
prompt_length: 64
max_tokens: 32
repeats: 3
server_starts: 3
arms:
  - backend: ollama
    model: "smollm2:{quantization}"
    extra_body: { options: { num_thread: 1 } }
    server:
      command: "{program} serve"
      env: { OLLAMA_MODELS: models/ollama, OLLAMA_NO_CLOUD: 1 }
    arms:
      - { arm: ollama, url: "127.0.0.1:11435", vars: { program: ollama } }
      - { arm: ollama-baseline, url: "127.0.0.1:11436", vars: { program: ./baseline-ollama.sh } }
  - arm: llamacpp
    backend: llamacpp
    url: 127.0.0.1:8081
    model: smollm2
    server:
      command: >-
        llama-server -m models/{quantization}.gguf --alias {model} --host 127.0.0.1 --port 8081
        -np 1 -c 4096 -t 1 -tb 1 --offline --no-webui
