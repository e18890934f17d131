import { openAsBlob } from 'node:fs';
import { type CommitOperation, commitIter, createRepo, HubApiError, listFiles } from '@huggingface/hub';
import { HubClient } from '../io/hub/client.ts';
import { hubSettings } from '../io/hub/settings.ts';
import type { Operation } from '../operations/operation.ts';
import { BitpressError, usageError } from '../runtime/errors.ts';
import { progressMeter } from '../runtime/progress.ts';
import { sum } from '../runtime/sizes.ts';

export interface Commit {
  title: string;
  description?: string;
  /** By path in the repo: a file on disk, or bytes. */
  uploads: Map<string, string | Uint8Array<ArrayBuffer>>;
  removed: string[];
  revision?: string;
  /** The commit that the changes were worked out from. If the repo has moved on, they are refused. */
  parent?: string;
}

const ALREADY_EXISTS = 409;

/** Writes to one repo through the Hub's own client, with our retries and our rule for where the token goes. */
export class Publisher {
  readonly repo: string;
  readonly #client: HubClient;
  readonly #operation: Operation;

  constructor(repo: string, client: HubClient, operation: Operation) {
    this.repo = repo;
    this.#client = client;
    this.#operation = operation;
  }

  get #access() {
    const send = (url: string | URL, init: RequestInit) =>
      this.#client.retrying(this.repo, () => this.#client.send(String(url), init), undefined, 'write to');
    return {
      repo: this.repo,
      hubUrl: this.#client.settings.endpoint,
      accessToken: undefined as never,
      fetch: send as unknown as typeof fetch,
    };
  }

  async #explained<T>(action: () => Promise<T>): Promise<T> {
    try {
      return await action();
    } catch (error) {
      if (!(error instanceof HubApiError)) throw error;
      const advice = [401, 403].includes(error.statusCode)
        ? 'Check that your token may write to it.'
        : 'Run the same command again to resume.';
      // The error's own message holds the address, which for storage is a signed one.
      throw new BitpressError(
        'hub',
        `The Hub answered ${error.statusCode} for ${this.repo}: ${error.message.replace(/\.? ?URL: \S+|https?:\S+/g, '').slice(0, 300)} ${advice}`,
      );
    }
  }

  /** Makes the repo unless it exists, and lists its files. One that exists keeps its visibility. */
  prepare(isPublic: boolean): Promise<string[]> {
    return this.#explained(async () => {
      const list = async () =>
        (await Array.fromAsync(listFiles({ ...this.#access, recursive: true })))
          .filter(({ type }) => type === 'file')
          .map(({ path }) => path);
      try {
        return await list();
      } catch (error) {
        if (!(error instanceof HubApiError && error.statusCode === 404)) throw error;
      }
      await createRepo({ ...this.#access, visibility: isPublic ? 'public' : 'private' }).catch((error) => {
        if (error.statusCode !== ALREADY_EXISTS) throw error;
      });
      return [];
    });
  }

  async readText(path: string): Promise<string> {
    const url = `${this.#client.settings.endpoint}/${this.repo}/resolve/main/${path}`;
    return this.#client.retrying(path, async () => (await this.#client.get(url, path)).text());
  }

  /** One commit. A large file that the Hub already has, from an earlier try too, is not sent again. */
  commit({ title, description, uploads, removed, revision, parent }: Commit): Promise<string> {
    return this.#explained(async () => {
      const blobs = new Map<string, Blob>();
      for (const [path, content] of uploads)
        blobs.set(path, typeof content === 'string' ? await openAsBlob(content) : new Blob([content]));
      const operations: CommitOperation[] = [
        ...[...blobs].map(([path, content]) => ({ operation: 'addOrUpdate' as const, path, content })),
        ...removed.map((path) => ({ operation: 'delete' as const, path })),
      ];
      const advance = progressMeter(
        { phase: 'uploading', unit: 'bytes' },
        sum(blobs.values(), ({ size }) => size),
        0,
        this.#operation,
      );
      const steps = commitIter({
        ...this.#access,
        title,
        description,
        operations,
        branch: revision,
        parentCommit: parent,
        useXet: false,
        abortSignal: this.#operation.signal,
      });
      for (let step = await steps.next(); ; step = await steps.next()) {
        const { done, value } = step;
        if (done) {
          if (blobs.size > 0)
            advance(
              sum(blobs.values(), ({ size }) => size),
              '',
            );
          return value?.commit.url ?? '';
        }
        if (value.event !== 'fileProgress' || value.state !== 'uploading' || value.progress < 1) continue;
        advance(blobs.get(value.path)?.size ?? 0, value.path);
        blobs.delete(value.path);
      }
    });
  }
}

/** Refuses, before any slow work, what can be told without the Hub. */
export function openPublisher(repo: string, operation: Operation): Publisher {
  if (!/^\w[\w.-]*\/\w[\w.-]*$/.test(repo))
    throw usageError(`"${repo}" is not a repo's id, which has the form owner/name.`);
  const settings = hubSettings();
  if (settings.offline) throw usageError('HF_HUB_OFFLINE is set, so nothing can be pushed.');
  if (!settings.token) throw usageError('Pushing needs a token that may write. Set HF_TOKEN, or run "hf auth login".');
  return new Publisher(repo, operation.resources.use(new HubClient(settings, operation)), operation);
}
