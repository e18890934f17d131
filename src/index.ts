/// <reference lib="esnext" preserve="true" />
/// <reference types="node" preserve="true" />

export type { Scores } from './calibration/scores.ts';
export type { Manifest } from './checkpoint/manifest.ts';
export type { TensorDistance } from './checks/distances.ts';
export type { Fault, FaultKind } from './checks/fault.ts';
export { type CalibrateOptions, type CalibrateResult, calibrate } from './operations/calibrate.ts';
export type { CopyResult } from './operations/copying.ts';
export { type DiffOptions, type DiffResult, diff } from './operations/diff.ts';
export { type EditModelOptions as EditOptions, edit } from './operations/edit.ts';
export { type EvalOptions, type EvalResult, evaluate } from './operations/evaluate.ts';
export { type ExtractOptions, extract } from './operations/extract.ts';
export { type GraftOptions, graft } from './operations/graft.ts';
export { type InspectOptions, type InspectResult, inspect, type TensorGroup } from './operations/inspect.ts';
export { type MergeOptions, merge } from './operations/merge.ts';
export { type PushOptions, type PushResult, push } from './operations/push.ts';
export { quantize } from './operations/quantize.ts';
export type { PlanEvent, QuantizeEvent, QuantizeOptions } from './operations/quantize-options.ts';
export type { OutputReport, QuantizeResult, TensorReport } from './operations/quantize-result.ts';
export { type RepairOptions, type RepairResult, repair } from './operations/repair.ts';
export { type SplitOptions, split } from './operations/split.ts';
export { type VerifyOptions, type VerifyResult, verify } from './operations/verify.ts';
export { type WorkerOptions, type WorkerResult, worker } from './operations/worker.ts';
export { BitpressError, type ErrorKind } from './runtime/errors.ts';
export type { NoticeEvent, ProgressEvent } from './runtime/events.ts';
