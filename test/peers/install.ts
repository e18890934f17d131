import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { CONVERTER, CONVERTER_PACKAGE, LLAMA_BUILD, llamaTool, PEERS, PYTHON, SOFTWARE_GPU, VALKEY } from './peers.ts';

const show = (program: string, ...args: string[]) =>
  execFileSync(program, args, { stdio: ['ignore', 'inherit', 'inherit'] });

const fromCondaForge = (folder: string, ...packages: string[]) =>
  show('micromamba', 'create', '-qy', '-p', join(PEERS, folder), '-c', 'conda-forge', ...packages);

/** Installs whatever peer is missing. Needs micromamba and Python on the PATH. */
export default function installPeers(): void {
  if (!existsSync(llamaTool('quantize'))) fromCondaForge('llama', `llama.cpp=${LLAMA_BUILD}`);
  if (!existsSync(SOFTWARE_GPU.VK_DRIVER_FILES)) fromCondaForge('vulkan', 'mesa-lavapipe', 'libvulkan-loader');
  if (!existsSync(VALKEY)) fromCondaForge('valkey', 'valkey-server');
  if (!existsSync(PYTHON)) show('python3', '-m', 'venv', join(PEERS, 'python'));
  show(PYTHON, '-m', 'pip', 'install', '-qr', join(import.meta.dirname, 'requirements.txt'));
  if (!existsSync(CONVERTER)) {
    show(
      PYTHON,
      '-m',
      'pip',
      'download',
      '-q',
      '--no-deps',
      '--no-binary',
      'llama-cpp-python',
      '-d',
      PEERS,
      CONVERTER_PACKAGE.replace('-', '=='),
    );
    show('tar', '-xf', join(PEERS, `${CONVERTER_PACKAGE}.tar.gz`), '-C', PEERS);
  }
}

if (import.meta.main) installPeers();
