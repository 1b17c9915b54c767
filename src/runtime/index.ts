/** All that a cluster uses of the runtime. */

export {
  type Backfill,
  type ChangeHost,
  changeAtStart,
  describeAtStart,
  movedTo,
  Overtaken,
  type PlanStore,
  type Switched,
} from './changes/change.js';
export { Chase } from './changes/chase.js';
export type { HostedWorkflow } from './changes/handle.js';
export { dated, History, type HistoryStore, keptEntries } from './changes/history.js';
export { Regrouping } from './changes/regroup.js';
export { AutoRollback } from './changes/rollback.js';
export type { PackedBatch } from './engine/batch.js';
export { type DeadLetter, isUnreadable, parseDeadLetter, withoutSecrets } from './engine/dead-letter.js';
export { RETRIES } from './engine/decode.js';
export { count, emptyTally, type Tally } from './engine/outcome.js';
export { pack, unpack } from './engine/plain-data.js';
export { SOLE_KEY } from './engine/program.js';
export { type LongTurn, type Skip, tracker } from './engine/turn-tracker.js';
export { BranchCutter, withTrailer } from './executor/branch-log.js';
export { type Cut, type Cutter, cutEntries, EpochCutter } from './executor/epochs.js';
export type {
  EpochEvent,
  EpochHeader,
  EpochReport,
  Exchange,
  NodeOutput,
  PeerMessage,
  TappedBatch,
} from './executor/exchange.js';
export { Executor } from './executor/executor.js';
export type { LocalPool } from './executor/local-pool.js';
export type { NextPlan, PlacedPlan } from './executor/plan-log.js';
export type { Pools, TableRows } from './executor/pools.js';
export { addReported, DEAD_LETTERS, Samples, sumOfTotals } from './executor/progress.js';
export type { Assignment, Pool } from './executor/routing.js';
export { type EpochInFlight, EpochTelemetry, type Remote, Sequencer } from './executor/sequencer.js';
export { awaitsTables, TableFeed, versionsAt } from './executor/table-feed.js';
export type { Worker } from './executor/worker.js';
export type { Death, WorkerListener } from './executor/worker-group.js';
export {
  checkpointFor,
  type HistoryReader,
  type JournalHistory,
  KEPT_CHECKPOINTS,
  type KeptCheckpoint,
  statusOf,
} from './forks/journal-history.js';
export type { FinishedShadow, ShadowStore } from './forks/shadow.js';
export type { DeliveredOutbox } from './io/delivery.js';
export type { IntakeSource } from './io/feeds.js';
export { Intake, type IntakeStatus } from './io/intake.js';
export type { RetryEntry } from './io/journal.js';
export { keyReused, notePrefix, notesFrom, type SourceNotes } from './io/once/source-notes.js';
export { REJECTED, type Rejection, rejectionJson } from './io/rejections.js';
export { type PlannedSink, SinkDelivery, sinksOf } from './io/sinks.js';
export { TableLoaders, type TableReading, tableStatuses } from './io/tables.js';
export { type PlannedView, Views } from './io/views.js';
export { placedBy } from './load/load-workflow.js';
export { hostWorkflows, loadWorkflows } from './local/runtime.js';
export { HUNG_MS } from './local/supervisor.js';
export { type Bundle, BundleStore } from './modules/bundle.js';
export { type BranchReading, BranchWatch, countsOf, lateRemark } from './observe/branches.js';
export {
  DeadLetters,
  type LetterQuery,
  type LetterStore,
  letterCounts,
  type NumberedLetter,
} from './observe/dead-letters.js';
export { withHealth } from './observe/health.js';
export { Lifecycle } from './observe/lifecycle.js';
export { Probes, type Question, type Watcher } from './observe/probes.js';
export { FindingsLog, measure, StatusBoard, type StatusSources, shapeOf } from './observe/status.js';
export type { HistoryEntry } from './public/changes.js';
export type { NodeStatus, RequestKey, Runtime, RuntimeOptions, WorkflowStatus } from './public/handles.js';
export type { KeyView } from './public/key-state.js';
export type { HistoryStatus } from './public/replay.js';
export type { MeasuredModel, Measurements, Notice, OutsideLimit, PoolStatus, WorkflowShape } from './public/scaling.js';
export { Clock, type ClockState } from './time/clock.js';
export { type NodeTime, type NodeTimes, timeAt } from './time/node-time.js';
export type { WorkerLimits } from './workers/stall-watch.js';
export { concerns, Watchdog } from './workers/watchdog.js';
export { WorkerThread } from './workers/worker-thread.js';
