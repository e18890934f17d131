import { existsSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { usageError } from '../../runtime/errors.ts';

export interface HubSettings {
  endpoint: string;
  token: string | undefined;
  cache: string;
  offline: boolean;
  /** How long a reply may stay silent. */
  timeoutMs: number;
  /** The first pause between tries; each later one doubles. */
  backOffMs: number;
}

const isOn = (value: string | undefined) => /^(1|on|yes|true)$/i.test(value?.trim() ?? '');
const expandHome = (path: string) => path.replace(/^~(?=$|[\\/])/, homedir);

/** The same variables and files, in the same order, as the Hub's Python client reads. */
export function hubSettings(env = process.env): HubSettings {
  const home = expandHome(env.HF_HOME || join(env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'huggingface'));
  const tokenPath = expandHome(env.HF_TOKEN_PATH || join(home, 'token'));
  const saved = () => (existsSync(tokenPath) ? readFileSync(tokenPath, 'utf8') : '');
  const token = (env.HF_TOKEN || env.HUGGING_FACE_HUB_TOKEN || saved()).trim();
  // A header error would quote the token.
  if (/[^!-~]/.test(token)) throw usageError('The Hub token holds spaces or other stray characters. Set it again.');
  const endpoint = (env.HF_ENDPOINT || 'https://huggingface.co').trim().replace(/\/+$/, '');
  const address = URL.parse(endpoint);
  if (!address?.protocol.startsWith('http') || address.username || address.password) {
    throw usageError('HF_ENDPOINT must be an http:// or https:// address without a user name or password.');
  }
  return {
    endpoint,
    token: token || undefined,
    cache: expandHome(env.HF_HUB_CACHE || env.HUGGINGFACE_HUB_CACHE || join(home, 'hub')),
    offline: isOn(env.HF_HUB_OFFLINE) || isOn(env.TRANSFORMERS_OFFLINE),
    timeoutMs: (Number(env.HF_HUB_DOWNLOAD_TIMEOUT) || 60) * 1000,
    backOffMs: 250,
  };
}
