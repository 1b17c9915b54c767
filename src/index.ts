export { type Duration, toMilliseconds } from './duration.js';
export { keyedProcess, type Process, type ProcessContext } from './operators/keyed-process.js';
export { keyedScan } from './operators/keyed-scan.js';
export { type CallContext, type MapAsyncOptions, mapAsync } from './operators/map-async.js';
export * from './operators/service.js';
export type { StateOptions } from './operators/time-to-live.js';
export type { VehicleFix } from './operators/vehicle-fix.js';
export { withBroadcast } from './operators/with-broadcast.js';
