import '../app/connectors.js';
import { codecs } from '../app/codecs.js';
import { type Duration, toMilliseconds } from '../base/quantities.js';
import { Condition } from '../base/waiting.js';
import type { Codecs, Decoder } from '../formats/codec.js';
import { compileBlueprint } from '../runtime/changes/planner.js';
import { type DeadLetter, parseDeadLetter } from '../runtime/engine/dead-letter.js';
import { deepFreeze } from '../runtime/engine/frozen.js';
import type { Tally } from '../runtime/engine/outcome.js';
import type { OutputLog } from '../runtime/executor/committer.js';
import { Coordinator } from '../runtime/executor/coordinator.js';
import { MemoryLog, MemoryOutbox, MemoryStateStore, workersInThread } from '../runtime/executor/memory.js';
import { PlanSchedule } from '../runtime/executor/plan-log.js';
import { DEAD_LETTERS } from '../runtime/executor/progress.js';
import { loadWorkflow } from '../runtime/load/load-workflow.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import { BundleStore } from '../runtime/modules/bundle.js';
import { inspectService } from '../runtime/modules/module-cache.js';
import { bindQueries } from '../runtime/modules/queries.js';
import { tallyOf } from '../runtime/observe/status.js';
import { END_OF_TIME, NO_WATERMARK } from '../runtime/time/node-time.js';
import { EntryKind, type Tick } from '../storage/entries.js';
import { usesArrivalTime } from '../workflow/feeds.js';
import { type Plan, type ServiceDescription, tablesOf } from '../workflow/plan.js';
import { nextPlan } from '../workflow/plan-next.js';
import type { SinkSpec, SourceSpec } from '../workflow/spec.js';
import { named } from '../workflow/suggest.js';
import { type TestRows, TestTables } from './test-tables.js';

export interface MessageOptions {
  topic?: string;
  retained?: boolean;
  /** Left out: the real time for a source that reads event times, and otherwise just after the clock's. */
  arrival?: number;
}

export interface WorkflowOptions {
  /** In place of the process's environment variables. */
  env?: Record<string, string | undefined>;
  /** The first rows of its tables. One that is left out is empty. */
  tables?: Record<string, TestRows>;
}

/** Sinks that no workflow can name, added to record what each source and service emits. */
const probeName = (node: string): string => `probe:${node}`;

const TICK_MS = 1000;

/** Runs a whole workflow on the real executor, in this thread, with no connector and a clock that moves only when told. */
export class WorkflowDriver {
  readonly deadLetters: DeadLetter[] = [];
  private readonly changed = new Condition();
  private readonly log = new MemoryLog(() => this.changed.notify());
  private readonly letters = new MemoryOutbox();
  private readonly coordinator: Coordinator;
  private readonly recorded = new Map<SinkSpec, unknown[]>();
  private failure: { error: unknown } | undefined;
  /** The event time from which `advanceBy` counts, and the one that the clock was last set to. */
  private now = 0;
  private watermark = NO_WATERMARK;
  /** The times of the records in hand, but for those that were refused. */
  private readonly sentTimes = new Set<number>();
  private waitedMs = 0;
  /** By source, how much had been waited when it was last sent something. */
  private readonly heardAt = new Map<string, number>();

  constructor(
    private readonly plan: Plan,
    bundle: (hash: string) => Promise<Bundle>,
    private readonly tables = new TestTables(),
  ) {
    const failed = (error: unknown): void => {
      this.failure ??= { error };
      this.changed.notify();
    };
    const discarding: OutputLog = { through: 0, append() {}, async sync() {} };
    const sinks = Object.keys(plan.spec.sinks).map((name): [number, OutputLog] => [plan.ids[name], discarding]);
    const pools = Object.fromEntries(Object.keys(plan.spec.services).map((name) => [name, [0]]));
    this.coordinator = new Coordinator({
      log: this.log,
      state: new MemoryStateStore(),
      outboxes: new Map([...sinks, [DEAD_LETTERS, this.letters]]),
      startWorker: workersInThread(this.recordingCodecs()),
      plans: new PlanSchedule([{ seq: 1, plan }]),
      bundle,
      tables: tables.store,
      changed: this.changed,
      tuning: { checkpointMs: 0 },
      layoutFor: () => ({ decoders: [0], pools }),
      workerDied: ({ error }) => failed(error),
      storageFailed: failed,
    });
    this.coordinator.run().catch(failed);
  }

  /** Each message is the payload as it would arrive: text, bytes, or a value to be sent as JSON. */
  async send(source: string, messages: unknown, options: MessageOptions = {}): Promise<void> {
    const spec = named('source', source, this.plan.spec.sources);
    const { arrival = this.wallFor(spec) } = options;
    const all: unknown[] = Array.isArray(messages) ? messages : [messages];
    for (const message of all) {
      const payload = typeof message === 'string' || message instanceof Uint8Array ? message : JSON.stringify(message);
      this.log.append(EntryKind.message, this.plan.ids[source], { ...options, payload, arrival });
    }
    this.heardAt.set(source, this.waitedMs);
    await this.settle();
  }

  /** Replaces all rows of a table, for the records and timers that follow. */
  async setTable(name: string, rows: TestRows): Promise<void> {
    await fill(this.tables, this.plan, name, rows);
    const tables = this.tables.store.newest(tablesOf(this.plan));
    await this.tick({ wall: 0, sources: {}, watermark: this.watermark, tables });
  }

  /** Sets the fleet's clock to an event time, and fires the timers up to it. */
  advanceTo(time: number): Promise<void> {
    if (time < Infinity) {
      this.now = Math.max(this.now, time);
      this.watermark = Math.max(this.watermark, time);
    }
    return this.tick({ wall: 0, sources: {}, watermark: time < Infinity ? this.watermark : END_OF_TIME });
  }

  /** Moves the clock on from where it stands, or from the newest record if that is later. */
  advanceBy(duration: Duration): Promise<void> {
    return this.advanceTo(this.now + toMilliseconds(duration));
  }

  /** Lets time pass as in service: the clock follows the records, by each source's `lateness` and `idleTimeout`. */
  async wait(duration: Duration): Promise<void> {
    const { spec, ids } = this.plan;
    const sources = Object.entries(spec.sources);
    const onArrivalTime = sources.find(([, source]) => usesArrivalTime(source))?.[1];
    for (let left = toMilliseconds(duration); left > 0; left -= TICK_MS) {
      const step = Math.min(left, TICK_MS);
      this.waitedMs += step;
      if (onArrivalTime) this.now = this.wallFor(onArrivalTime) + step;
      const activities = sources.map(([name, { idleTimeout }]) => [
        ids[name],
        { activity: this.waitedMs - (this.heardAt.get(name) ?? 0) > idleTimeout ? 'idle' : 'active' },
      ]);
      await this.tick({ wall: this.wallFor(onArrivalTime ?? sources[0][1]), sources: Object.fromEntries(activities) });
    }
  }

  /** Ends the input, as the end of a file does: every timer fires. */
  end(): Promise<void> {
    return this.advanceTo(Infinity);
  }

  /** All that a source or service has emitted, or that a sink was given. */
  output<T = unknown>(node: string): T[] {
    const { sinks } = this.plan.spec;
    named('node', node, this.plan.ids);
    return this.recorded.get(sinks[probeName(node)] ?? sinks[node]) as T[];
  }

  counts(node: string): Pick<Tally, 'in' | 'out' | 'skipped' | 'deadLetters'> {
    named('node', node, this.plan.ids);
    const { in: taken, out, skipped, deadLetters } = tallyOf(this.plan, this.coordinator.progress, node);
    return { in: taken, out, skipped, deadLetters };
  }

  private wallFor(source: SourceSpec): number {
    return usesArrivalTime(source) ? Math.max(this.now, this.watermark + 1) : Date.now() + this.waitedMs;
  }

  private tick(tick: Tick): Promise<void> {
    this.log.append(EntryKind.tick, 0, { payload: JSON.stringify(tick) });
    return this.settle();
  }

  /** @internal Resolves once all that is in the log has passed the graph. */
  async settle(): Promise<void> {
    const { log, coordinator, sentTimes } = this;
    const { synced } = log;
    await this.changed.until(
      () => this.failure !== undefined || (!coordinator.busy && coordinator.progress.seq >= synced),
    );
    if (this.failure) throw this.failure.error;
    for (const time of sentTimes) this.now = Math.max(this.now, time);
    sentTimes.clear();
    for (const { payload } of this.letters.records.splice(0))
      this.deadLetters.push(parseDeadLetter(payload.toString()));
  }

  private recordingCodecs(): Codecs {
    return {
      ...codecs,
      decoder: (spec) => {
        const decode = codecs.decoder({ ...spec, madeUpTimes: true });
        const frozen: Decoder = (message, output) =>
          decode(message, {
            record: (value, time) => {
              // It throws for a record from the future, when the epoch is decoded for the second time.
              this.sentTimes.delete(time);
              output.record(deepFreeze(value), time);
              this.sentTimes.add(time);
            },
            skip: (why) => output.skip(why),
          });
        frozen.split = decode.split;
        return frozen;
      },
      encoder: (spec) => {
        const { route, payload } = codecs.encoder(spec);
        const values: unknown[] = [];
        this.recorded.set(spec, values);
        const isProbe = spec === this.plan.spec.sinks[probeName(spec.from[0].node)];
        return {
          route,
          payload(value) {
            const encoded = isProbe ? '' : payload(value);
            values.push(value);
            return encoded;
          },
        };
      },
    };
  }
}

function fill(tables: TestTables, { spec, tableIds = {} }: Plan, name: string, rows: TestRows): Promise<void> {
  return tables.set(tableIds[name], rows, named('table', name, spec.tables ?? {}).key);
}

export async function testWorkflow(
  file: string,
  { env, tables: given = {} }: WorkflowOptions = {},
): Promise<WorkflowDriver> {
  const bundleStore = new BundleStore();
  const { spec, bundles } = await compileBlueprint((await loadWorkflow(file, env)).spec, bundleStore);
  await bindQueries({ spec, bundles }, bundleStore);
  const described: Record<string, ServiceDescription> = {};
  for (const [name, hash] of Object.entries(bundles)) {
    const bundle = await bundleStore.get(hash);
    described[name] = inspectService(name, bundle, spec.services[name]);
  }
  const plan = nextPlan(undefined, { spec, bundles }, described);
  for (const node of [...Object.keys(spec.sources), ...Object.keys(spec.services)]) {
    spec.sinks[probeName(node)] = { type: 'stdout', from: [{ node }] };
    plan.ids[probeName(node)] = plan.nextId++;
  }
  const tables = new TestTables();
  for (const name of Object.keys({ ...spec.tables, ...given })) await fill(tables, plan, name, given[name] ?? []);
  const driver = new WorkflowDriver(plan, (hash) => bundleStore.get(hash), tables);
  await driver.settle();
  return driver;
}
