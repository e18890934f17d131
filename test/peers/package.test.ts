import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { digest, scratch } from '../support/files.ts';
import { MIDSIZE, writeLlama } from '../support/models.ts';

const inFolder = (cwd, program, ...args) => execFileSync(program, args, { cwd, encoding: 'utf8', stdio: 'pipe' });

function fromTarball() {
  const folder = scratch();
  return join(folder, inFolder('.', 'npm', 'pack', '--silent', '--pack-destination', folder).trim());
}

/** The working tree as a repository of its own, so that uncommitted work is tested too. */
function fromGit() {
  const folder = scratch();
  const files = inFolder('.', 'git', 'ls-files', '-co', '--exclude-standard').split('\n').filter(existsSync);
  for (const file of files) cpSync(file, join(folder, file));
  inFolder(folder, 'git', 'init');
  inFolder(folder, 'git', 'add', '.');
  inFolder(folder, 'git', '-c', 'user.name=test', '-c', 'user.email=test@example.org', 'commit', '-m', 'All');
  return `git+${pathToFileURL(folder)}`;
}

const PROGRAM = `
import { quantize, type QuantizeEvent } from 'bitpress';
const onEvent = (event: QuantizeEvent) => event.type === 'progress' && event.done.toFixed();
const { outputs } = await quantize({ source: 'model', to: ['q4_0'], output: 'library.gguf', onEvent });
console.log(outputs[0].bitsPerWeight.toFixed(1));
`;

test.each([fromTarball, fromGit])('installed elsewhere, the command and the typed library work (%o)', (address) => {
  const project = scratch();
  writeFileSync(join(project, 'package.json'), '{"type": "module"}');
  writeFileSync(join(project, 'program.ts'), PROGRAM);
  writeLlama(join(project, 'model'), { config: MIDSIZE, dtype: 'BF16' });
  inFolder(project, 'npm', 'install', address());
  inFolder(project, 'npx', '--no', 'bitpress', 'quantize', 'model', '--to', 'q4_0');
  expect(inFolder(project, 'node', 'program.ts')).toBe('4.5\n');
  expect(digest(join(project, 'library.gguf'))).toBe(digest(join(project, 'model-24M-Q4_0.gguf')));
  inFolder(project, resolve('node_modules/.bin/tsc'), '--noEmit', '--strict', '--module', 'nodenext', 'program.ts');
});
