import '../app/connectors.js';
import { codecs } from '../app/codecs.js';
import { type Duration, toMilliseconds } from '../base/quantities.js';
import type { Codecs, Decoder } from '../formats/codec.js';
import { compileBlueprint } from '../runtime/changes/planner.js';
import { type DeadLetter, parseDeadLetter } from '../runtime/engine/dead-letter.js';
import { deepFreeze } from '../runtime/engine/frozen.js';
import { addTally, emptyTally, type Tally } from '../runtime/engine/outcome.js';
import { assign } from '../runtime/executor/assignment.js';
import type { EpochReport, ToMain } from '../runtime/executor/exchange.js';
import { Host } from '../runtime/executor/executor.js';
import { loadWorkflow } from '../runtime/load/load-workflow.js';
import { BundleStore } from '../runtime/modules/bundle-store.js';
import { inspectService } from '../runtime/modules/inspect.js';
import { ModuleCache } from '../runtime/modules/module-cache.js';
import { tallyOf } from '../runtime/observe/measurements.js';
import { Clock } from '../runtime/time/clock.js';
import { NO_WATERMARK, type NodeTimes, timeAt } from '../runtime/time/node-time.js';
import { ByteWriter } from '../storage/byte-writer.js';
import { EntryKind, writeEntry } from '../storage/entries.js';
import type { Plan, ServiceDescription } from '../workflow/plan.js';
import { nextPlan } from '../workflow/plan-next.js';
import { usesArrivalTime } from '../workflow/profiles.js';
import type { SinkSpec } from '../workflow/spec.js';
import { named } from '../workflow/suggest.js';
import { isPooled, topologyOf } from '../workflow/topology.js';

export interface MessageOptions {
  topic?: string;
  retained?: boolean;
  /** Left out: the real time for a source that reads event times, and otherwise just after the clock's. */
  arrival?: number;
}

/** Sinks that no workflow can name, added to record what each source and service emits. */
const probeName = (node: string): string => `probe:${node}`;

/** Runs a whole workflow on the real engine, in this thread, with no connector and a clock that moves only when told. */
export class WorkflowDriver {
  readonly deadLetters: DeadLetter[] = [];
  private readonly host: Host;
  /** It only judges records from the future: the test moves time itself. */
  private readonly clock = new Clock();
  private readonly recorded = new Map<SinkSpec, unknown[]>();
  private readonly totals: Record<number, Tally> = {};
  private readonly pooled: number[];
  private finished: (report: EpochReport) => void = () => {};
  private running: Promise<unknown> = Promise.resolve();
  private epoch = 0;
  private seq = 0;
  private now = 0;
  /** Among the messages in hand. */
  private newestSent = -Infinity;
  private watermark = NO_WATERMARK;

  constructor(
    private readonly plan: Plan,
    modules: ModuleCache,
  ) {
    const topology = topologyOf(plan);
    const pools = Object.fromEntries(Object.keys(plan.spec.services).map((name) => [name, [0]]));
    const assignment = assign(topology, { decoders: [0], pools }, undefined);
    const links = { toMain: (message: ToMain): void => this.hear(message), toPeer: (): void => {} };
    this.pooled = [...topology.values()].filter(isPooled).map(({ id }) => id);
    this.clock.follow(plan, topology);
    this.host = new Host(0, links, this.recordingCodecs(), (hash) => modules.get(hash));
    this.host.install({ plan, assignment, times: this.everywhere(NO_WATERMARK), nextEpoch: 0, state: [] });
  }

  /** Each message is the payload as it would arrive: text, bytes, or a value to be sent as JSON. */
  send(source: string, messages: unknown, options: MessageOptions = {}): Promise<void> {
    const spec = named('source', source, this.plan.spec.sources);
    const arrival = usesArrivalTime(spec) ? Math.max(this.now, this.watermark + 1) : Date.now();
    const all: unknown[] = Array.isArray(messages) ? messages : [messages];
    const entries = new ByteWriter();
    for (const message of all) {
      const payload = typeof message === 'string' || message instanceof Uint8Array ? message : JSON.stringify(message);
      writeEntry(entries, EntryKind.message, this.plan.ids[source], { ...options, payload }, arrival);
    }
    return this.run(entries.bytes(), all.length, undefined);
  }

  /** Moves the fleet's clock to an event time, and fires the timers up to it. */
  advanceTo(time: number): Promise<void> {
    if (time === Infinity) return this.run(new Uint8Array(0), 1, time);
    this.now = Math.max(this.now, time);
    this.watermark = Math.max(this.watermark, time);
    return this.run(new Uint8Array(0), 1, this.watermark);
  }

  /** Moves the clock on from where it stands, or from the newest record if that is later. */
  advanceBy(duration: Duration): Promise<void> {
    return this.advanceTo(this.now + toMilliseconds(duration));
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
    const { in: taken, out, skipped, deadLetters } = tallyOf(this.plan, { totals: this.totals }, node);
    return { in: taken, out, skipped, deadLetters };
  }

  private everywhere(watermark: number): NodeTimes {
    return Object.fromEntries(this.pooled.map((id) => [id, timeAt(watermark)]));
  }

  private hear(message: ToMain): void {
    const refused = this.clock.observe(message.eventTimes ?? {});
    if (refused.length > 0) this.newestSent = -Infinity;
    if (message.type === 'finished') this.finished(message.report);
    else this.host.admit(message.epoch, refused);
  }

  private run(entries: Uint8Array, count: number, watermark: number | undefined): Promise<void> {
    const result = this.running.then(async () => {
      const header = { epoch: this.epoch++, first: this.seq + 1, last: this.seq + count, checkpoint: true, entries };
      this.seq += count;
      const report = await new Promise<EpochReport>((resolve) => {
        this.finished = resolve;
        this.host.begin({ ...header, tick: watermark !== undefined });
        if (watermark !== undefined) this.host.tick(header.epoch, this.everywhere(watermark));
      });
      this.now = Math.max(this.now, this.newestSent);
      for (const [id, tally] of Object.entries(report.tallies)) {
        this.totals[Number(id)] = addTally(this.totals[Number(id)] ?? emptyTally(), tally);
      }
      for (const [, json] of report.deadLetters) this.deadLetters.push(parseDeadLetter(json));
    });
    this.running = result;
    return result;
  }

  private recordingCodecs(): Codecs {
    return {
      ...codecs,
      decoder: (spec) => {
        const decode = codecs.decoder({ ...spec, madeUpTimes: true });
        const frozen: Decoder = (message, output) =>
          decode(message, {
            record: (value, time) => {
              output.record(deepFreeze(value), time);
              this.newestSent = Math.max(this.newestSent, time);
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

export async function testWorkflow(
  file: string,
  { env }: { env?: Record<string, string | undefined> } = {},
): Promise<WorkflowDriver> {
  const bundleStore = new BundleStore();
  const { spec, bundles } = await compileBlueprint((await loadWorkflow(file, env)).spec, bundleStore);
  const modules = new ModuleCache();
  const described: Record<string, ServiceDescription> = {};
  for (const [name, hash] of Object.entries(bundles)) {
    const bundle = await bundleStore.get(hash);
    modules.add({ [hash]: bundle });
    described[name] = inspectService(name, bundle, spec.services[name].params);
  }
  const plan = nextPlan(undefined, { spec, bundles }, described);
  for (const node of [...Object.keys(spec.sources), ...Object.keys(spec.services)]) {
    spec.sinks[probeName(node)] = { type: 'stdout', from: [{ node }] };
    plan.ids[probeName(node)] = plan.nextId++;
  }
  return new WorkflowDriver(plan, modules);
}
