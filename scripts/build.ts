// Builds dist/, unless it is already built from these very sources: npx runs this before every command.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { chmodSync, existsSync, globSync, readFileSync, rmSync, writeFileSync } from 'node:fs';

const STAMP = 'dist/.sources';

const hash = createHash('sha256');
for (const path of globSync([
  '{src,kernels}/**/*.{ts,json}',
  'scripts/build*.ts',
  'tsconfig.json',
  'package.json',
]).sort()) {
  hash.update(path).update(readFileSync(path));
}
const sources = hash.digest('hex');

if (!existsSync(STAMP) || readFileSync(STAMP, 'utf8') !== sources) {
  rmSync('dist', { recursive: true, force: true });
  await import('./build-kernels.ts');
  execFileSync(process.execPath, ['node_modules/typescript/bin/tsc'], { stdio: 'inherit' });
  chmodSync('dist/cli/main.js', 0o755);
  writeFileSync(STAMP, sources);
}
