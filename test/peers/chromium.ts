// The browser that reports are looked at in.
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';

/** Debian's build without the desktop parts, which installs sooner. */
const PACKAGE = 'chromium-headless-shell';

const onPath = () =>
  [PACKAGE, 'chromium', 'google-chrome']
    .flatMap((name) => (process.env.PATH ?? '').split(delimiter).map((folder) => join(folder, name)))
    .find(existsSync);

function apt(...args: string[]): void {
  const call = ['apt-get', '-qq', '-o', 'DPkg::Lock::Timeout=300', ...args];
  const [program, ...rest] = process.getuid?.() === 0 ? call : ['sudo', '-n', ...call];
  execFileSync(program as string, rest, { stdio: 'pipe', env: { ...process.env, DEBIAN_FRONTEND: 'noninteractive' } });
}

/** The path of `BITPRESS_CHROMIUM`, or of a Chromium on the PATH. Without either, Debian's is installed. */
export function installChromium(): string {
  const present = process.env.BITPRESS_CHROMIUM ?? onPath();
  if (present) return present;
  try {
    apt('update');
    apt('install', '-y', '--no-install-recommends', PACKAGE, 'fonts-dejavu-core');
  } catch (cause) {
    throw new Error('Chromium could not be installed. Put one on the PATH, or name it in BITPRESS_CHROMIUM.', {
      cause,
    });
  }
  return onPath() as string;
}

if (import.meta.main) console.log(installChromium());
