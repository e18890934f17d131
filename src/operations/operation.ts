// What every verb shares: its options, its notices, and starting again after a corrupt download.
import { CorruptDownload } from '../io/streamed-file.ts';
import { explainSystemError, usageError } from '../runtime/errors.ts';
import { type Context, type NoticeEvent, notify, type ProgressEvent } from '../runtime/events.ts';
import { parseSize } from '../runtime/sizes.ts';

export interface Watched<Event = ProgressEvent | NoticeEvent> {
  /** Stops the job, which rejects with the signal's reason. The same call resumes a job that writes. */
  signal?: AbortSignal | undefined;
  onEvent?: ((event: Event) => void) | undefined;
}

export interface SourceOption {
  /** A folder, a safetensors, PyTorch or GGUF file, or a Hub id: `owner/name[@revision][:file]`. */
  source: string;
}

export interface LimitOptions {
  /** Use no more memory than this: bytes, or text such as `512MiB`. */
  memory?: number | string | undefined;
  /** Default: one for each core, as far as memory allows. */
  threads?: number | undefined;
}

export interface WriteOptions extends LimitOptions {
  /** Split the output into files of at most this size: bytes, or text such as `5GB`. */
  maxShardSize?: number | string | undefined;
  /** Replace outputs that exist. */
  force?: boolean | undefined;
}

const MOST_THREADS = 1024;
/** How often a shard that fails its hash is fetched in all. */
const DOWNLOAD_TRIES = 3;

/** The options in their plain form. */
export function checkLimits({ threads, memory, maxShardSize }: WriteOptions) {
  if (threads !== undefined && !(Number.isInteger(threads) && threads >= 1 && threads <= MOST_THREADS)) {
    throw usageError(`--threads must be a whole number from 1 to ${MOST_THREADS}.`);
  }
  return {
    threads,
    memory: memory === undefined ? undefined : parseSize(memory, '--memory'),
    maxShardSize: maxShardSize === undefined ? undefined : parseSize(maxShardSize, '--max-shard-size'),
  };
}

export interface Operation extends Context {
  /** Closed when the verb ends. */
  resources: AsyncDisposableStack;
  notices(): string[];
}

export async function operate<Result>(
  { signal = new AbortController().signal, onEvent }: Watched,
  action: (operation: Operation) => Promise<Result>,
): Promise<Result & { notices: string[] }> {
  const notices = new Set<string>();
  const context: Context = {
    signal,
    emit(event) {
      if (event.type === 'notice' && notices.has(event.message)) return;
      if (event.type === 'notice') notices.add(event.message);
      onEvent?.(event);
    },
  };
  const corruptions = new Map<string, number>();
  for (;;) {
    try {
      signal.throwIfAborted();
      await using resources = new AsyncDisposableStack();
      return { ...(await action({ ...context, resources, notices: () => [...notices] })), notices: [...notices] };
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof CorruptDownload)) throw explainSystemError(error);
      const tries = (corruptions.get(error.location) ?? 0) + 1;
      if (tries === DOWNLOAD_TRIES) throw error;
      corruptions.set(error.location, tries);
      // The shard's header may be what was wrong, so planning starts again too.
      notify(context, `${error.message} Fetching it again.`);
    }
  }
}
