import { join } from "node:path";
import { execa } from "execa";
import { join as joinCommand } from "shlex";
import { CACHE, createCondaEnvironment, installOnce, onPath } from "./programs.js";
import { startOnPort } from "./servers.js";

export const VLLM_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";

/** The first use builds vLLM, so tests that need it run only when asked to. */
export const VLLM_WANTED = process.env.STREAMBENCH_TEST_VLLM === "1";

// PyPI's wheels need a GPU. This release's CPU code builds from the source package alone, as long as it keeps
// to AVX2; its AVX-512 code, and 0.35's on any x86 CPU, also needs sources and wheels from GitHub.
const VERSION = "0.16.0";
const RELEASED_BEFORE = "2026-03-05";
const SOURCE = `vllm-${VERSION}`;

// PyPI's PyTorch can be built against only where CUDA is installed.
const CONDA_PACKAGES = [
  ...["python=3.12", "pip", "pytorch=2.10.0=cpu_mkl*", "torchvision=0.25.0=cpu*", "numpy<2.3"],
  ...["libnuma", "cmake", "ninja", "gxx=14"],
];

/** vLLM's program: the one on PATH, else one built for this CPU (x86-64 Linux). */
export async function findVllm() {
  return onPath("vllm") ?? join(await installOnce(join(CACHE, "vllm"), SOURCE, buildVllm), "bin/vllm");
}

async function buildVllm(folder) {
  await createCondaEnvironment(folder, CONDA_PACKAGES);
  const env = {
    PATH: `${join(folder, "bin")}:${process.env.PATH}`,
    CMAKE_PREFIX_PATH: folder,
    CC: "gcc",
    CXX: "g++",
    VLLM_TARGET_DEVICE: "cpu",
    VLLM_CPU_DISABLE_AVX512: "true",
    CMAKE_BUILD_TYPE: "Release",
  };
  const run = execa({ cwd: folder, env });
  await run`python -m pip install uv setuptools==77.0.3 setuptools-scm wheel jinja2 regex`;
  // A CPU build adds "+cpu" to its version, and pip would discard it as the wrong one.
  const download = run({ env: { ...env, VLLM_VERSION_OVERRIDE: VERSION } });
  await download`python -m pip download vllm==${VERSION} --no-binary vllm --no-deps --no-build-isolation`;
  await run`tar -xf ${SOURCE}.tar.gz`;
  // The one change to the source, made upstream later: without it DeepSeek's attention does not compile for AVX2.
  await run`sed -i ${"s/^#elif defined(__aarch64__)$/#else/"} ${SOURCE}/csrc/cpu/mla_decode.cpp`;
  // vLLM leaves most versions open, and later releases of its dependencies need not work with it.
  const install = ["pip", "install", "--python", "bin/python", "--exclude-newer", RELEASED_BEFORE];
  await run`uv ${install} -r ${SOURCE}/requirements/common.txt numba==0.61.2`;
  await run`python -m pip install --quiet --no-deps --no-build-isolation ./${SOURCE}`;
  await run`rm -r ${SOURCE} ${SOURCE}.tar.gz`;
}

/** An arm's `server` setting for vLLM on the CPU. `model` is a Hugging Face name or a folder. */
export async function vllmServer({ port, model = VLLM_MODEL, context = 2048, args = [] }) {
  const command = joinCommand([
    ...[await findVllm(), "serve", model, "--host", "127.0.0.1", "--port", String(port)],
    ...["--max-model-len", String(context), "--enforce-eager", ...args],
  ]);
  const env = {
    VLLM_CPU_KVCACHE_SPACE: "1",
    // By default vLLM keeps one core for its front end, and binds its threads to the rest.
    VLLM_CPU_OMP_THREADS_BIND: "nobind",
    OMP_NUM_THREADS: "1",
    VLLM_HOST_IP: "127.0.0.1",
    VLLM_NO_USAGE_STATS: "1",
  };
  return { command, env, ready_timeout_s: 600 };
}

export const startVllm = (options = {}) =>
  startOnPort(vllmServer, options, { readyPath: "/health", timeoutS: 600 });
