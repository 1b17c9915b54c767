/** One machine on the in-memory parts: the real coordinator and workers, with crashes, changes and rescales. */
import assert from 'node:assert/strict';
import { codecs } from '../../src/app/codecs.js';
import { Condition } from '../../src/base/waiting.js';
import { Coordinator } from '../../src/runtime/executor/coordinator.js';
import { MemoryLog, MemoryOutbox, MemoryStateStore, workersInThread } from '../../src/runtime/executor/memory.js';
import { PlanSchedule } from '../../src/runtime/executor/plan-log.js';
import { DEAD_LETTERS } from '../../src/runtime/executor/progress.js';
import type { Plan } from '../../src/workflow/plan.js';
import type { Network } from './network.js';
import { appendEntry, importedModules, type Random, type Result, type Scenario } from './scenario.js';

/** Its entries are read before they are synced, and a crash takes those. */
class CrashingLog extends MemoryLog {
  override answered = 0;
  private stored = 0;

  constructor(
    appended: () => void,
    private readonly network: Network,
  ) {
    super(appended);
  }

  override get synced() {
    return this.stored;
  }

  override answer(through: number) {
    const { readable } = this;
    return this.network.later('journal', () => {
      this.stored = Math.max(this.stored, readable);
      this.answered = Math.max(this.answered, through);
    });
  }

  override async sync() {
    this.stored = this.readable;
  }

  crash() {
    this.entries.length = this.stored;
  }
}

/** A crash may take from it any of the last appends that were not synced. */
class CrashingOutbox extends MemoryOutbox {
  private unsynced: { through: number; length: number }[] = [];

  constructor(private readonly log: CrashingLog) {
    super();
  }

  override append(through, records, repeatable = false) {
    assert(through <= (repeatable ? this.log.answered : this.log.synced), 'output came before its entry was stored');
    this.unsynced.push({ through: this.through, length: this.records.length });
    super.append(through, records);
  }

  override async sync() {
    this.unsynced = [];
  }

  crash(random: Random) {
    const back = this.unsynced[random(this.unsynced.length + 1)];
    if (back) [this.through, this.records.length] = [back.through, back.length];
    this.unsynced = [];
  }
}

export function drawLayout({ deployments }: Plan, random: Random) {
  const workers = 1 + random(3);
  const some = (most: number) => Array.from({ length: 1 + random(most) }, () => random(workers));
  return {
    decoders: [...new Set(some(2))],
    pools: Object.fromEntries(Object.keys(deployments).map((name) => [name, some(4)])),
  };
}

export async function simulateMachine({ random, entries, revisions }: Scenario, network: Network): Promise<Result> {
  const changed = new Condition();
  const log = new CrashingLog(() => changed.notify(), network);
  const store = new MemoryStateStore();
  const [{ plan: first }] = revisions;
  const outboxes = new Map([DEAD_LETTERS, first.ids.all, first.ids.some].map((id) => [id, new CrashingOutbox(log)]));
  const plans = new PlanSchedule([{ seq: 1, plan: first, flush: [] as number[] }]);
  const [largestEpoch, checkpointMs, crashOneIn] = [
    1 + random(30),
    [0, 50, 5000][random(3)],
    [40, 200, 1e9][random(3)],
  ];
  const keysAtOnce = [2, 8, 4000][random(3)];
  let coordinator: Coordinator | undefined;
  let failure: unknown;
  let rescaling = false;
  let crashes = 0;

  async function start() {
    const failed = (error: unknown) => {
      if (coordinator === started) failure ??= error;
    };
    const checkpoint = await store.latest();
    const started = new Coordinator({
      log,
      outboxes,
      plans,
      changed,
      checkpoint,
      state: {
        latest: () => store.latest(),
        rows: (table, groups) => network.later('disk', () => store.rows(table, groups)),
        commit(changes) {
          assert(changes.seq <= log.synced, 'a checkpoint came before its entry was stored');
          return network.later('disk', () => store.commit(changes));
        },
      },
      startWorker: workersInThread(codecs, network.deliver, importedModules),
      bundle: async () => ({}),
      tuning: { epochSize: () => 1 + random(largestEpoch), checkpointMs, keysAtOnce },
      layoutFor: (plan) => drawLayout(plan, random),
      workerDied: ({ error }) => failed(error),
      storageFailed: failed,
    });
    coordinator = started;
    started.run().catch(failed);
  }

  function crash(running: Coordinator) {
    coordinator = undefined;
    rescaling = false;
    void running.stop();
    network.clear();
    log.crash();
    for (const outbox of outboxes.values()) outbox.crash(random);
    void start();
  }

  await start();
  await network.run(() => {
    if (failure) throw failure;
    const running = coordinator;
    if (!running) return false;
    const next = revisions[plans.stored.length];
    const free = !running.busy && !rescaling;
    // Each change needs an entry that has not been handed out, and none comes after the end.
    if (
      log.readable < entries.length - (next ? 2 * (revisions.length - plans.stored.length) + 1 : 0) &&
      random(3) === 0
    ) {
      appendEntry(log, entries[log.readable], revisions[0]);
    }
    if (random(10) === 0) void log.sync();
    if (next && free && random(25) === 0) {
      const stored = [...outboxes.values()].map(({ through }) => through + 1);
      const seq =
        Math.max(running.position, plans.stored[plans.stored.length - 1].seq, log.answered + 1, ...stored) + 1;
      plans.stored.push({ seq, plan: next.plan, flush: next.flush });
      // The plan before must get its last entry.
      while (log.readable < seq - 1) appendEntry(log, entries[log.readable], revisions[0]);
      void log.sync();
      changed.notify();
    } else if (free && random(50) === 0) {
      rescaling = true;
      void running.relayout(drawLayout(plans.latest, random)).then(() => {
        rescaling = false;
      });
    } else if (crashes < 6 && random(crashOneIn) === 0) {
      crashes++;
      crash(running);
      return false;
    }
    return running.progress.seq === entries.length;
  });
  void coordinator?.stop();

  const recordsOf = (id: number) => (outboxes.get(id) as CrashingOutbox).records;
  return {
    outputs: { all: recordsOf(first.ids.all), some: recordsOf(first.ids.some) },
    deadLetters: recordsOf(DEAD_LETTERS).length,
    switches: plans.stored.slice(1).map(({ seq }) => seq),
  };
}
