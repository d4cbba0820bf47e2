#!/usr/bin/env bash
# Makes SmolLM2-135M-Instruct ready for vLLM, llama-server and Ollama, from the one set of weights.
#
#   studies/smollm2/prepare.sh [FOLDER]      default: models/ beside this script (1.3 GB)
#
# Needs curl, ollama and llama-quantize (from llama.cpp) on PATH. It leaves in FOLDER:
#   hf/                             the original weights, for `vllm serve`
#   {f16,q8_0,q4_K_M}.gguf          for `llama-server -m`
#   ollama/                         those same files as smollm2:f16 and so on, for OLLAMA_MODELS
set -euo pipefail

source_url=${HF_ENDPOINT:-https://huggingface.co}/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main
folder=${1:-$(dirname "$0")/models}

for program in curl ollama llama-quantize; do
  command -v "$program" >/dev/null || { echo "$program is not on PATH." >&2; exit 2; }
done
mkdir -p "$folder"/{hf,ollama}
cd "$folder"

for file in config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json special_tokens_map.json; do
  [ -f "hf/$file" ] && continue
  curl --fail --location --silent --show-error --output "hf/$file.part" "$source_url/$file"
  mv "hf/$file.part" "hf/$file"
done

# An Ollama of our own, on a port that the system picks, so that yours and its models stay as they are.
scratch=$(mktemp -d)
HOME=$scratch OLLAMA_MODELS=$PWD/ollama OLLAMA_NO_CLOUD=1 OLLAMA_HOST=127.0.0.1:0 ollama serve >"$scratch/log" 2>&1 &
server=$!
trap 'kill $server 2>/dev/null; wait; rm -rf "$scratch"' EXIT
until OLLAMA_HOST=$(grep -o 'Listening on [0-9.:]*' "$scratch/log" | cut -d' ' -f3); do
  kill -0 $server 2>/dev/null || { cat "$scratch/log" >&2; exit 1; }
  sleep 0.2
done
export OLLAMA_HOST

# Ollama's importer converts safetensors to GGUF, and needs no Python.
echo "FROM \"$PWD/hf\"" >"$scratch/Modelfile"
ollama create smollm2:unquantized --file "$scratch/Modelfile"
unquantized=$(ollama show --modelfile smollm2:unquantized | sed -n 's/^FROM //p')

for quantization in f16 q8_0 q4_K_M; do
  # The importer does not know this tokenizer's way of splitting text, so name it.
  llama-quantize --override-kv tokenizer.ggml.pre=str:smollm "$unquantized" "$quantization.gguf" "$quantization" \
    >"$scratch/quantize.log" 2>&1 || { cat "$scratch/quantize.log" >&2; exit 1; }

  # Ollama does not run the Jinja template in the file. This is the same one, default system message included.
  cat >"$scratch/Modelfile" <<END
FROM "$PWD/$quantization.gguf"
SYSTEM You are a helpful AI assistant named SmolLM, trained by Hugging Face
TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
END
  ollama create "smollm2:$quantization" --file "$scratch/Modelfile"
done
ollama rm smollm2:unquantized

echo "Ready in $PWD" >&2
