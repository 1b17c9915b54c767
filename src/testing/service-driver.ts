import { type Duration, toMilliseconds } from '../base/quantities.js';
import { callerOf } from '../operators/origins.js';
import type { Params } from '../operators/service.js';
import { Batch } from '../runtime/engine/batch.js';
import { type DeadLetter, parseDeadLetter } from '../runtime/engine/dead-letter.js';
import { deepFreeze, FrozenState } from '../runtime/engine/frozen.js';
import type { KeyedState } from '../runtime/engine/keyed-state.js';
import {
  addFinding,
  count,
  type HasFindings,
  isWarning,
  MAIN_OUTPUT,
  type Outcome,
} from '../runtime/engine/outcome.js';
import { copyOf } from '../runtime/engine/plain-data.js';
import { type LoadedMigration, type LoadedModule, Program, SOLE_KEY } from '../runtime/engine/program.js';
import type { Untracked } from '../runtime/engine/replica.js';
import { Runner } from '../runtime/engine/runner.js';
import { HeldTables, ServiceTables } from '../runtime/engine/tables.js';
import { describeRunner } from '../runtime/modules/module-cache.js';
import { NO_MORE_INPUT, NO_TIME, type NodeTime, type TableVersions, timeAt } from '../runtime/time/node-time.js';
import { ANY_INPUT, stepsOf } from '../sql/query.js';
import type { Deployment } from '../workflow/plan.js';
import { withOperatorsOf } from '../workflow/plan-operators.js';
import { named } from '../workflow/suggest.js';
import { moduleOf, type TestedService } from './service-module.js';
import { type TestRows, TestTables } from './test-tables.js';

export interface ServiceOptions {
  params?: Params;
  /** The tables that it reads, each with its first rows. Those of a list are told apart by `id`. */
  tables?: Record<string, TestRows>;
  /** Side outputs that something would read, such as `late`. Values for any other become dead letters. */
  sideOutputs?: string[];
}

export interface SendOptions {
  /** Left out: `in`, or the first input that a query names. */
  input?: string;
  /** The event time. Left out: the record's own `time` if that is a number, or else just after the clock's. */
  time?: number;
}

/** Runs one service on the real engine, in this thread, with frozen values and a clock that moves only when told. */
export class ServiceDriver<In, Out> {
  /** All that it has emitted since the last `take`. */
  output: Out[] = [];
  readonly sideOutputs: Record<string, unknown[]> = {};
  readonly deadLetters: DeadLetter[] = [];
  readonly skipped: Record<string, number> = {};
  private readonly told: HasFindings = {};
  private module: LoadedModule;
  private runner: Runner;
  private described: Pick<Deployment, 'callbacks' | 'renames'> = {};
  private time: NodeTime = NO_TIME;
  private newest = 0;
  private seq = 0;
  private readonly migrations: LoadedMigration[] = [];
  private readonly tables = new TestTables();
  private readonly held = new HeldTables();
  private versions: TableVersions | undefined;
  private readonly loaded: Promise<unknown> | undefined;

  constructor(
    service: TestedService,
    private options: ServiceOptions,
    testFile?: string,
  ) {
    this.module = moduleOf(service, { params: options.params ?? {}, tables: this.tableNames }, testFile);
    for (const name of options.sideOutputs ?? []) this.sideOutputs[name] = [];
    this.runner = this.start(new FrozenState());
    const { tables } = options;
    this.loaded = tables && Promise.all(Object.entries(tables).map(([name, rows]) => this.load(name, rows)));
    // The first call that waits reports it.
    this.loaded?.catch(() => {});
  }

  /** Each distinct message that it has given to `context.warn`. */
  get warnings(): string[] {
    return (this.told.findings ?? []).filter(isWarning).map(({ message }) => message);
  }

  /** How many keys hold state or timers. */
  get keys(): number {
    this.runner.state.takeChanges(true);
    return this.runner.state.size;
  }

  /** Resolves once the records are processed. It does not move the clock. */
  async send(records: In | readonly In[], { input = this.firstInput, time }: SendOptions = {}): Promise<void> {
    const { queryInputs } = this;
    if (queryInputs.length > 0) named('input', input, Object.fromEntries(queryInputs.map((name) => [name, name])));
    const batch = new Batch();
    batch.input = input;
    for (const record of Array.isArray(records) ? records : [records]) {
      const own = (record as { time?: unknown } | null)?.time;
      const eventTime = time ?? (typeof own === 'number' ? own : Math.max(this.time.watermark + 1, this.newest));
      this.newest = Math.max(this.newest, eventTime);
      batch.step(++this.seq).push(deepFreeze(structuredClone(record)), eventTime);
    }
    await this.run(batch, undefined);
  }

  /** Replaces all rows of a table, for the records and timers that follow. */
  async setTable(name: string, rows: TestRows): Promise<void> {
    named('table', name, this.options.tables ?? {});
    await this.loaded;
    await this.load(name, rows);
  }

  /** Moves the fleet's clock to an event time, and fires the timers up to it. */
  async advanceTo(time: number): Promise<void> {
    await this.run(new Batch(), timeAt(Math.max(time, this.time.watermark)));
  }

  /** Fires the timers up to an event time as a quiet source does: provisionally, so that no record becomes late. */
  async idleUntil(time: number): Promise<void> {
    await this.run(new Batch(), { ...timeAt(this.time.watermark), horizon: Math.max(time, this.time.watermark) });
  }

  /** Moves the clock on from where it stands, or from the newest record if that is later. */
  advanceBy(duration: Duration): Promise<void> {
    return this.advanceTo(Math.max(this.time.watermark, this.newest) + toMilliseconds(duration));
  }

  /** Ends the input, as the end of a file does: every timer fires. */
  async end(): Promise<void> {
    await this.run(new Batch(), { ...NO_MORE_INPUT, lastRecord: this.newest });
    await this.runner.flush();
  }

  /** Gives the output so far, and forgets it. */
  take(): Out[] {
    return this.output.splice(0);
  }

  /** `name` is that of a state, or of an operator: `scan#1`, or what `named` gave it. A service with no key needs none. */
  state(name: string, key = SOLE_KEY): unknown {
    const cell = this.runner.state.get(key)?.find(name);
    return cell && copyOf(this.runner.program.migrate(cell).value);
  }

  /** Deploys another version over the same state. */
  swap<P>(service: TestedService<In, Out, P>, params = this.options.params): void {
    this.module = moduleOf(
      service as TestedService,
      { params: params ?? {}, tables: this.tableNames },
      callerOf(this.swap),
    );
    const { definition } = this.module;
    const { version: fromVersion } = this.runner.program;
    if (String(definition.version ?? 1) !== fromVersion) {
      this.migrations.push({ fromVersion, migrationFor: (name) => definition.migrate?.[name] });
    }
    this.options = { ...this.options, params };
    this.runner.dispose();
    this.runner = this.start(this.runner.state);
  }

  /** Starts again from a checkpoint, so that only what the runtime stores survives. */
  restart(): void {
    const { state } = this.runner;
    const restored = new FrozenState();
    restored.load(state.copy(state.keys()));
    this.runner.dispose();
    this.runner = this.start(restored);
  }

  /** Empty unless it is a query that names them. */
  private get queryInputs(): string[] {
    const steps = this.module.query ? stepsOf(this.module.query.root) : [];
    return steps.flatMap((step) => (step.kind === 'read' && step.input !== ANY_INPUT ? step.input : []));
  }

  private get firstInput(): string {
    return this.queryInputs[0] ?? 'in';
  }

  private get tableNames(): string[] {
    return Object.keys(this.options.tables ?? {});
  }

  private async load(name: string, rows: TestRows): Promise<void> {
    const id = `table${this.tableNames.indexOf(name)}`;
    await this.tables.set(id, rows);
    const version = this.tables.store.latest(id);
    this.held.add(id, version, await this.tables.store.changes(id, version, version, this.versions?.[name]?.version));
    this.versions = { ...this.versions, [name]: { id, version } };
  }

  private start(state: KeyedState): Runner {
    const program = new Program('service', this.module, this.options.params ?? {}, [...this.migrations]);
    program.tables = new ServiceTables(this.tableNames, this.held);
    const run = (): Runner => new Runner(program, (untracked) => this.onUntracked(untracked), state).refuseHandMade();
    const runner = run();
    this.described = withOperatorsOf(this.described, describeRunner(runner));
    program.renames = this.described.renames;
    return program.renames ? run() : runner;
  }

  private onUntracked({ value, problem }: Untracked): void {
    if (problem === undefined) this.output.push(value as Out);
    else
      this.deadLetters.push({ id: '', node: 'service', reason: 'untracked', error: problem, time: 0, record: value });
  }

  private async run(input: Batch, next: NodeTime | undefined): Promise<void> {
    const node = { id: 1, depth: 1, sideOutputs: Object.keys(this.sideOutputs) };
    if (this.loaded) await this.loaded;
    const time = { ...this.time, tables: this.versions };
    const tick = next && { seq: ++this.seq, time: { ...next, tables: this.versions } };
    if (next && next.horizon < Infinity) this.time = next;
    const outcome = await new Promise<Outcome>((done) => this.runner.submit({ node, input, time, tick, done }));
    for (const [name, { values }] of outcome.outputs) {
      const kept: unknown[] = name === MAIN_OUTPUT ? this.output : this.sideOutputs[name];
      for (const value of values) kept.push(value);
    }
    for (const [, json] of outcome.letters) this.deadLetters.push(parseDeadLetter(json));
    for (const [reason, amount] of Object.entries(outcome.tally.skipped)) count(this.skipped, reason, amount);
    for (const finding of outcome.tally.findings ?? []) addFinding(this.told, finding);
  }
}

export function testService<In, Out, P = Params>(
  service: TestedService<In, Out, P>,
  options: ServiceOptions = {},
): ServiceDriver<In, Out> {
  return new ServiceDriver(service as TestedService, options, callerOf(testService));
}
