#!/usr/bin/env bash
# Runs the study, in about 40 minutes, and keeps its lines in results/. Stopped, it goes on where it was.
# Needs streambench, ollama and vllm on PATH, and the models of ./prepare.sh.
set -euo pipefail
cd "$(dirname "$0")"

streambench run arms.yaml --out out/chat --fidelity vllm-bf16

# Two agents with one system prompt. Their last prompts have about 5,100 tokens.
streambench run arms.yaml --out out/agent --concurrency 2 --repeats 4 --server-starts 4 \
  --shared-prefix-length 4000 --prompt-length 4200 --turn-length 200 --turns 5 --think-time-s 0.5..2 --max-tokens 32

for load in chat agent; do
  rm -rf "results/$load"
  mkdir -p "results/$load"
  cp "out/$load/run.json" "results/$load"
  for file in "out/$load"/*.jsonl; do
    [[ $file == */log.jsonl ]] || gzip -n <"$file" >"results/$load/${file##*/}.gz"
  done
  streambench report "results/$load" --out "out/$load" --figures "figures/$load"
done
cp figures/chat/output_tok_s-by-concurrency.svg throughput.svg

echo "Ollama's vector kernels: $(grep -ho 'libggml-cpu-[a-z0-9]*' out/chat/servers/ollama* | sort -u)"
