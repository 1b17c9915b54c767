/** Adds up what the executors report: how far the graph has come, and each node's totals, findings and samples. */

import { NumberSet, type Run } from '../../base/number-set.js';
import { redactStored } from '../../base/redaction.js';
import type { FieldCensus } from '../../formats/codec.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { Checkpoint, CheckpointChanges } from '../../storage/contracts.js';
import type { Tick } from '../../storage/entries.js';
import { type EncodedRecords, writeOutputRecord } from '../../storage/output-records.js';
import { NOTES_TABLE, type NoteChanges, noteRows } from '../../storage/state-rows.js';
import type { Plan } from '../../workflow/plan.js';
import { revisionOf } from '../../workflow/source-revisions.js';
import { stepIdsOf, type TopologyNode, tableOf } from '../../workflow/topology.js';
import { type DeadLetter, withoutSecrets } from '../engine/dead-letter.js';
import { addTally, emptyTally, type Finding, isWarning, storable, type Tally } from '../engine/outcome.js';
import type { NodeFindings, SourceStatus } from '../public/handles.js';
import type { TopKey } from '../public/scaling.js';
import type { ClockState } from '../time/clock.js';
import { withTrailer } from './branch-log.js';
import type { Gap } from './epochs.js';
import type { EpochReport } from './exchange.js';
import type { EpochInFlight } from './sequencer.js';
import type { Setup } from './worker-group.js';

/** What a checkpoint holds besides keyed state. */
export interface Summary {
  clock?: ClockState;
  lastTick?: Tick;
  /** By node id, since the workflow's first start. */
  totals: Record<number, Tally>;
  /** By node id, how many keys hold state. */
  keys?: Record<number, number>;
  /** The numbers of the dead letters that were retried. */
  retried?: Run[];
  /** By source id, the messages that were dropped from a full journal. */
  dropped?: Record<number, number>;
  /** Of a branch: by log id, where reading resumes. */
  positions?: Record<number, number>;
}

/** Dead letters are an outbox like a sink's, under an id that no node has. */
export const DEAD_LETTERS = 0;

/** What is to be stored for one epoch. */
export interface EpochCommit {
  last: number;
  /** By sink id. */
  outputs: Map<number, EncodedRecords>;
  checkpoint?: CheckpointChanges;
}

export function summaryOf(checkpoint: Checkpoint | undefined): Summary {
  return checkpoint ? (JSON.parse(checkpoint.summary) as Summary) : { totals: {} };
}

/** Workers report in any order. An id begins with its journal position. */
function inJournalOrder([a]: [string, string], [b]: [string, string]): number {
  return Number.parseInt(a, 10) - Number.parseInt(b, 10) || Number(a > b) - Number(a < b);
}

/** How far the whole graph has come. It takes finished epochs in order, and says what to store for each. */
export class Progress {
  /** The last entry that has passed the whole graph. */
  seq: number;
  readonly totals: Record<number, Tally>;
  readonly dropped: Record<number, number>;
  keys: Record<number, number>;
  readonly samples = new Samples();
  /** Whether the last epoch held retried dead letters. */
  retrying = false;
  private lastTick: Tick | undefined;
  private retried: NumberSet;
  /** Since the last checkpoint. */
  private readonly notes: NoteChanges = new Map();
  private lastLetters: [id: string, json: string][] = [];

  constructor(checkpoint: Checkpoint | undefined) {
    this.seq = checkpoint?.seq ?? 0;
    const summary = summaryOf(checkpoint);
    ({ totals: this.totals, lastTick: this.lastTick } = summary);
    this.dropped = summary.dropped ?? {};
    this.keys = summary.keys ?? {};
    this.retried = new NumberSet(summary.retried);
  }

  lastFailureOf(node: string): DeadLetter | undefined {
    const letters = this.lastLetters.map(([, json]) => JSON.parse(json) as DeadLetter);
    return letters.findLast((letter) => letter.node === node && letter.reason !== 'late');
  }

  take(epoch: EpochInFlight, { plan, topology }: Setup): { commit: EpochCommit; tallies: Map<number, Tally> } {
    const { last, reports } = epoch;
    const commit: EpochCommit = { last, outputs: new Map() };
    const tallies = new Map<number, Tally>();
    this.seq = last;
    if (epoch.gap) this.pass(epoch.gap);
    this.lastTick = epoch.tick ?? this.lastTick;
    this.takeNotes(epoch.notes);
    if (epoch.retries?.letters.length) this.retried = this.retried.with(epoch.retries.letters);
    this.retrying = epoch.retries !== undefined || epoch.logged?.retrying === true;
    this.keys = {};
    for (const report of reports) {
      this.samples.take(report);
      for (const key in report.tallies) {
        const id = Number(key);
        tallies.set(id, addTally(tallies.get(id) ?? emptyTally(), report.tallies[id]));
        addReported(this.totals, id, report.tallies[id], plan);
        if (id in report.keys) this.keys[id] = (this.keys[id] ?? 0) + report.keys[id];
        // Until its checkpoint is stored a gap may yet be replayed, so no outbox may claim to cover it.
        if (id in report.outputs && !epoch.gap) commit.outputs.set(id, report.outputs[id]);
      }
    }
    for (const [id, records] of plan.branches ? commit.outputs : []) {
      const { serves } = topology.get(id) as TopologyNode;
      if (serves) commit.outputs.set(id, withTrailer(records, epoch, serves));
    }

    const letters = reports.flatMap((report) => report.deadLetters).sort(inJournalOrder);
    if (letters.length > 0) {
      this.lastLetters = letters.slice(-100);
      const out = new ByteWriter();
      for (const [id, json] of letters) writeOutputRecord(out, id, '', withoutSecrets(json));
      commit.outputs.set(DEAD_LETTERS, { count: letters.length, bytes: out.bytes() });
    }
    if (epoch.checkpoint) {
      const summary: Summary = {
        clock: epoch.clock,
        lastTick: this.lastTick,
        totals: this.totals,
        keys: this.keys,
        retried: this.retried.runs,
        dropped: this.dropped,
        positions: epoch.logged?.positions,
      };
      commit.checkpoint = {
        seq: last,
        summary: JSON.stringify(summary),
        changes: [noteRows(this.notes), ...reports.flatMap((report) => report.changes)],
        tables: [
          NOTES_TABLE,
          ...[...topology.values()].filter((node) => node.keyed).map((node) => tableOf(plan, node)),
        ],
      };
      this.notes.clear();
    }
    return { commit, tallies };
  }

  private takeNotes(notes: NoteChanges | undefined): void {
    if (notes) for (const [key, value] of notes) this.notes.set(key, value);
  }

  private pass({ messages, lastTick, letters, notes }: Gap): void {
    this.takeNotes(notes);
    for (const [id, count] of messages) this.dropped[id] = (this.dropped[id] ?? 0) + count;
    this.lastTick = lastTick ?? this.lastTick;
    this.retried = this.retried.with(letters);
  }
}

const KEPT_KEYS = 256;
const ENOUGH_KEYS = 30;
const MAX_KEY_LENGTH = 100;
const SIZE_MEMORY = 0.7;

/** What the workers' samples say of each node: how large its records are, and which key it sees most. */
export class Samples {
  readonly recordBytes = new Map<number, number>();
  private readonly keys = new Map<number, { key: string; records: number }[]>();

  /** Those of several parts, for reading. */
  static of(parts: Samples[]): Samples {
    const all = new Samples();
    for (const { recordBytes, keys } of parts) {
      for (const [node, bytes] of recordBytes) all.recordBytes.set(node, bytes);
      for (const [node, kept] of keys) all.keys.set(node, kept);
    }
    return all;
  }

  take({ samples = [], tallies }: EpochReport): void {
    for (const { node, bytes, keys = [] } of samples) {
      if (bytes !== undefined) {
        this.recordBytes.set(node, SIZE_MEMORY * (this.recordBytes.get(node) ?? bytes) + (1 - SIZE_MEMORY) * bytes);
      }
      if (keys.length === 0) continue;
      const kept = this.keys.get(node) ?? [];
      for (const key of keys) kept.push({ key, records: tallies[node].in / keys.length });
      this.keys.set(node, kept.length > 2 * KEPT_KEYS ? kept.slice(-KEPT_KEYS) : kept);
    }
  }

  topKey(node: number): TopKey | undefined {
    const kept = this.keys.get(node)?.slice(-KEPT_KEYS) ?? [];
    if (kept.length < ENOUGH_KEYS) return undefined;
    const counts = new Map<string, number>();
    for (const { key, records } of kept) counts.set(key, (counts.get(key) ?? 0) + records);
    const [key, most] = [...counts].reduce((a, b) => (b[1] > a[1] ? b : a));
    const total = kept.reduce((sum, { records }) => sum + records, 0);
    if (total === 0) return undefined;
    return { key: key.slice(0, MAX_KEY_LENGTH).toWellFormed(), share: Math.round((100 * most) / total) / 100 };
  }
}

type Totals = Record<number, Tally>;

/** Few, since one phone may send only a record a minute, and a field that turns up later takes its warning back. */
export const RECORDS_TO_TELL = 20;

/** Findings belong to the revision of a node that made them, so they go once its user has mended it. */
function revisionOfNode(plan: Plan, id: number): number {
  const service = Object.keys(plan.deployments).find((name) => plan.ids[name] === id);
  return service === undefined ? revisionOf(plan, id) : plan.deployments[service].codeRevision;
}

/** The totals of several parts or tasks, as one. */
export function sumOfTotals(parts: Totals[]): Totals {
  const totals: Totals = {};
  for (const part of parts) for (const id in part) totals[id] = addTally(totals[id] ?? emptyTally(), part[id]);
  return totals;
}

/** Adds what a worker reported under `plan` to the totals that are stored. */
export function addReported(totals: Totals, id: number, reported: Tally, plan: Plan): void {
  totals[id] ??= emptyTally();
  const total = totals[id];
  if (!reported.findings && !reported.census && !total.findings) addTally(total, reported);
  else {
    const revision = revisionOfNode(plan, id);
    total.findings = total.findings?.filter((finding) => finding.revision === revision);
    const findings = reported.findings?.map((finding) => storable(finding, revision));
    addTally(total, { ...reported, findings, census: reported.census && storableCensus(reported.census, revision) });
  }
}

function storableCensus({ records, unseen }: FieldCensus, revision: number): FieldCensus {
  const hidden = unseen.map((field) => ({
    ...field,
    path: redactStored(field.path),
    message: redactStored(field.message),
  }));
  return { records, unseen: hidden, revision };
}

/** A warning for each field of a source or a query that no record has had. A file's last row may yet have it. */
export function unseenFields(plan: Plan, totals: Totals, name: string, sources: SourceStatus[]): string[] {
  const id = plan.ids[name];
  const census = totals[id]?.census;
  if (census?.revision !== revisionOfNode(plan, id)) return [];
  const hasEnded = sources.every(({ activity, pending }) => activity === 'ended' && pending === 0);
  const canTell = sources.every(({ finite }) => finite) ? hasEnded : census.records >= RECORDS_TO_TELL;
  return canTell ? census.unseen.map(({ message }) => message) : [];
}

/** A source's take in those of its keyed steps. */
export function findingsOf(plan: Plan, totals: Totals, name: string): Finding[] {
  const own = plan.ids[name];
  const ids = Object.hasOwn(plan.spec.sources, name) ? [own, ...stepIdsOf(own)] : [own];
  return ids.flatMap(
    (id) => totals[id]?.findings?.filter(({ revision }) => revision === revisionOfNode(plan, id)) ?? [],
  );
}

/** As a status shows them. */
export function shownFindings(findings: Finding[]): NodeFindings {
  const warnings = [...new Set(findings.filter(isWarning).map(({ message }) => message))];
  const causes = findings
    .toSorted((a, b) => a.seq - b.seq)
    .flatMap(({ reason, message: error, place, count }) =>
      reason === undefined ? [] : [{ reason, error, ...(place && { place }), count }],
    );
  return { ...(warnings.length > 0 && { warnings }), ...(causes.length > 0 && { causes }) };
}
