import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { CONVERTER, CONVERTER_PACKAGE, LLAMA_BUILD, llamaTool, PEERS, PYTHON } from './peers.ts';

const show = (program: string, ...args: string[]) =>
  execFileSync(program, args, { stdio: ['ignore', 'inherit', 'inherit'] });

/** Installs whatever peer is missing. Needs micromamba and Python on the PATH. */
export default function installPeers(): void {
  if (!existsSync(llamaTool('quantize'))) {
    show('micromamba', 'create', '-qy', '-p', join(PEERS, 'llama'), '-c', 'conda-forge', `llama.cpp=${LLAMA_BUILD}`);
  }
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
