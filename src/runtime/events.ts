/** Something that the user should know, but that does not stop the job. */
export interface NoticeEvent {
  type: 'notice';
  message: string;
}

/** Sent as tiles finish. `done` includes those of an earlier run. */
export interface ProgressEvent {
  type: 'progress';
  /** A job whose types depend on the weights measures them before it writes. */
  phase: 'measuring' | 'writing' | 'checking' | 'comparing' | 'uploading' | 'calibrating' | 'evaluating';
  /** What `done` and `total` count. */
  unit: 'weights' | 'bytes' | 'tokens';
  done: number;
  total: number;
  /** The tensor that the last tile belonged to. */
  tensor: string;
  perSecond: number;
  secondsLeft: number;
  /** Present when `tensor` is a QuIP# module that has just been written. */
  frobError?: number;
  proxyError?: number;
}

/** What every layer of a job is handed: the way to report, and the way to be stopped. */
export interface Context {
  signal: AbortSignal;
  emit(event: NoticeEvent | ProgressEvent): void;
}

export function notify(context: Context, message: string): void {
  context.emit({ type: 'notice', message });
}
