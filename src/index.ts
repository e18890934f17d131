export { quantize } from './operations/quantize.ts';
export type { PlanEvent, QuantizeEvent, QuantizeOptions } from './operations/quantize-options.ts';
export type { OutputReport, QuantizeResult, TensorReport } from './operations/quantize-result.ts';
export { BitpressError, type ErrorKind } from './runtime/errors.ts';
export type { NoticeEvent, ProgressEvent } from './runtime/events.ts';
