export { type Duration, toMilliseconds } from './base/quantities.js';
export type { Block, Inlet, Receipt } from './connector/define.js';
export {
  type BytesWriter,
  defineSink,
  defineSource,
  defineTable,
  type HeldRows,
  type Listener,
  type OpenContext,
  type Poller,
  type PollResult,
  type Reader,
  type SinkConnector,
  type SinkRecord,
  type SourceConnector,
  type TableContent,
  type TableReader,
  type ValueWriter,
} from './connector/define.js';
export { type Aggregate, aggregates } from './operators/aggregates.js';
export type { StateOptions } from './operators/ambient.js';
export type { CallContext } from './operators/calls.js';
export { named } from './operators/durable.js';
export {
  type SilenceEvent,
  type SilenceOptions,
  type SustainedEvent,
  type SustainedOptions,
  silence,
  sustained,
} from './operators/episodes.js';
export {
  bearing,
  distance,
  h3AreaM2,
  h3Cell,
  h3Centre,
  h3EdgeM,
  h3Parent,
  type Point,
  type VehicleFix,
} from './operators/geo.js';
export type { ClockOptions } from './operators/holding.js';
export { fromInput, withBroadcast } from './operators/inputs.js';
export type { IntervalJoinOptions, Joined, JoinOptions, LatestJoinOptions, Side } from './operators/joins.js';
export { intervalJoin, latestJoin } from './operators/joins.js';
export { keyedProcess, keyedScan, type Process, type ProcessContext } from './operators/keyed-process.js';
export { type LookupOptions, lookup } from './operators/lookup.js';
export { type MapAsyncOptions, mapAsync } from './operators/map-async.js';
export type { Retry, RetryOptions } from './operators/retry-policy.js';
export { type DedupeOptions, dedupe, onChange, reorder, withPrevious } from './operators/sequences.js';
export type {
  Broadcast,
  KeyContext,
  Migration,
  Param,
  ParamSchema,
  Params,
  ParamsOf,
  PipelineContext,
  ServiceDefinition,
  Table,
  Tables,
} from './operators/service.js';
export { defineService, param, paramSchema } from './operators/service.js';
export type { CountWindowOptions, GridOptions, TimeWindowOptions, WindowResult } from './operators/windows.js';
export { countWindow, hoppingWindow, sessionWindow, tumblingWindow } from './operators/windows.js';
export { type Zone, type ZoneIndex, zoneIndex } from './operators/zones.js';
