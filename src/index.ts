export { type Duration, toMilliseconds } from './base/quantities.js';
export type { Block, Inlet, Receipt } from './connector/connector.js';
export {
  type BytesWriter,
  defineSink,
  defineSource,
  type Listener,
  type OpenContext,
  type Poller,
  type PollResult,
  type Reader,
  type SinkConnector,
  type SinkRecord,
  type SourceConnector,
  type ValueWriter,
} from './connector/define.js';
export { bearing, distance, h3AreaM2, h3Cell, h3Centre, h3EdgeM, h3Parent, type Point } from './operators/geo.js';
export type { ClockOptions } from './operators/holding.js';
export { fromInput } from './operators/joins/from-input.js';
export { type IntervalJoinOptions, intervalJoin } from './operators/joins/interval-join.js';
export { type LatestJoinOptions, latestJoin } from './operators/joins/latest-join.js';
export { type LookupOptions, lookup } from './operators/joins/lookup.js';
export type { Joined, JoinOptions, Side } from './operators/joins/sides.js';
export { keyedProcess, type Process, type ProcessContext } from './operators/keyed-process.js';
export { keyedScan } from './operators/keyed-scan.js';
export { type CallContext, type MapAsyncOptions, mapAsync } from './operators/map-async.js';
export { type Param, type ParamSchema, type ParamsOf, param, paramSchema } from './operators/params.js';
export { type DedupeOptions, dedupe } from './operators/sequences/dedupe.js';
export { onChange } from './operators/sequences/on-change.js';
export { reorder } from './operators/sequences/reorder.js';
export { type SilenceEvent, type SilenceOptions, silence } from './operators/sequences/silence.js';
export { type SustainedEvent, type SustainedOptions, sustained } from './operators/sequences/sustained.js';
export { withPrevious } from './operators/sequences/with-previous.js';
export * from './operators/service.js';
export type { StateOptions } from './operators/tracked-operator.js';
export type { VehicleFix } from './operators/vehicle-fix.js';
export { type Aggregate, aggregates } from './operators/windows/aggregates.js';
export { type CountWindowOptions, countWindow } from './operators/windows/count-window.js';
export { hoppingWindow } from './operators/windows/hopping-window.js';
export { sessionWindow } from './operators/windows/session-window.js';
export type { TimeWindowOptions, WindowResult } from './operators/windows/time-window.js';
export { tumblingWindow } from './operators/windows/tumbling-window.js';
export { withBroadcast } from './operators/with-broadcast.js';
export { type Zone, type ZoneIndex, zoneIndex } from './operators/zones.js';
