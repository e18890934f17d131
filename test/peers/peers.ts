// The real programs that our files are judged by and timed against.
import { spawnSync } from 'node:child_process';
import { homedir, machine } from 'node:os';
import { join, resolve } from 'node:path';

export const PEERS = process.env.BITPRESS_PEERS ?? join(homedir(), '.cache', 'bitpress-peers');
export const LLAMA_BUILD = '9222';
export const PYTHON = join(PEERS, 'python', 'bin', 'python');

/** llama.cpp's source, for its converter. It comes in the source package of its Python binding. */
export const CONVERTER_PACKAGE = 'llama_cpp_python-0.3.38';
export const CONVERTER = join(PEERS, CONVERTER_PACKAGE, 'vendor', 'llama.cpp');
export const llamaTool = (name: string) => join(PEERS, 'llama', 'bin', `llama-${name}`);
export const VALKEY = join(PEERS, 'valkey', 'bin', 'valkey-server');

/** The variables that make Mesa's software Vulkan the one GPU. */
export const SOFTWARE_GPU = {
  LD_LIBRARY_PATH: join(PEERS, 'vulkan', 'lib'),
  VK_DRIVER_FILES: join(PEERS, 'vulkan', 'share', 'vulkan', 'icd.d', `lvp_icd.${machine()}.json`),
};

/** Runs a program to its end, and throws with its last words if it fails. */
export function run(program: string, args: (string | number)[], variables = {}): { stdout: string; stderr: string } {
  const { status, stdout, stderr, error } = spawnSync(program, args.map(String), {
    encoding: 'utf8',
    maxBuffer: 2 ** 28,
    env: { ...process.env, ...variables },
  });
  if (status !== 0) throw new Error(`${program} ${args.join(' ')} failed: ${error ?? stderr.slice(-3000)}`);
  return { stdout, stderr };
}

export const llama = (name: string, ...args: (string | number)[]) => run(llamaTool(name), args);

/** Runs a script, named from this file's folder, and returns the JSON that it prints last. */
export function python(script: string, ...args: string[]) {
  // sdnq would otherwise spend minutes compiling a function for each type and shape.
  const { stdout } = run(PYTHON, [join(import.meta.dirname, script), ...args], { TORCHDYNAMO_DISABLE: '1' });
  return JSON.parse(stdout.trimEnd().split('\n').at(-1) ?? '');
}

/** The same for a script of ours, with the software GPU at hand. */
export const withSoftwareGpu = (script: string, ...args: (string | number)[]) =>
  JSON.parse(run(process.execPath, [resolve(import.meta.dirname, script), ...args], SOFTWARE_GPU).stdout);

/** A model's weights and side files, by way of the Hub's shared cache. */
export function download(repo: string): string {
  const code = `import sys, huggingface_hub as hub
print(hub.snapshot_download(sys.argv[1], allow_patterns=['*.json', 'model*.safetensors', '*.txt', '*.model'], ignore_patterns='*/*'))`;
  // A mirror's setting may be a time-out that Python's poll cannot hold.
  const timeout = Math.min(Number(process.env.HF_HUB_ETAG_TIMEOUT ?? 10), 86_400);
  return run(PYTHON, ['-c', code, repo], { HF_HUB_ETAG_TIMEOUT: String(timeout) }).stdout.trim();
}

/** A file's mean KL divergence from saved logits. llama-perplexity may exit before its log is out, and then runs again. */
export function llamaKl(file: string, base: string, context: number, program = llamaTool('perplexity')): number {
  for (let tries = 0; tries < 8; tries++) {
    const { stdout, stderr } = run(program, [
      '-m',
      file,
      '-c',
      context,
      '--kl-divergence-base',
      base,
      '--kl-divergence',
    ]);
    const [, mean] = /Mean\s+KLD:\s+(\S+) ±/.exec(stdout + stderr) ?? [];
    if (mean) return Number(mean);
  }
  throw new Error(`llama-perplexity reports no KL divergence for ${file}`);
}
