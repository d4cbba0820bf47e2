#!/usr/bin/env bash
# Runs Ollama with only its baseline x86-64 kernels, which is all that conda-forge's llama.cpp has.
# Ollama loads the best kernels that lie beside its program, so this runs a copy that has no others.
set -euo pipefail

prefix=$(dirname "$(dirname "$(readlink -f "$(command -v ollama)")")")
copy=$(dirname "$0")/models/baseline-ollama
mkdir -p "$copy"/{bin,lib/ollama}
cp -u "$prefix/bin/ollama" "$copy/bin"
cp -uP "$prefix"/lib/ollama/libggml-{base.so*,cpu-x64.so} "$copy/lib/ollama"
LD_LIBRARY_PATH=$prefix/lib exec "$copy/bin/ollama" "$@"
