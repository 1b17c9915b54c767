/** A stateless service's records wait here, not in a replica, so whichever replica is free takes the next. */
import type { Batch } from '../engine/batch.js';
import { Outcome } from '../engine/outcome.js';
import type { TableVersions } from '../time/node-time.js';

/** The replicas of the service on one worker. */
export interface Target {
  worker: number;
  replicas: number;
  /** Records handed to it and not yet back. */
  busy: number;
  chunks: number;
}

interface Waiting {
  input: Batch;
  tables: TableVersions | undefined;
  /** The first row not yet handed out. */
  next: number;
  parts: Outcome[];
  missing: number;
  done(outcome: Outcome): void;
}

export type RunChunk = (target: Target, input: Batch, done: (outcome: Outcome) => void, tables?: TableVersions) => void;

const CHUNK_MS = 10;

export class WorkQueue {
  private targets: Target[] = [];
  private readonly waiting: Waiting[] = [];
  private msPerRecord = CHUNK_MS;
  private dispatching = false;
  private unfinished = 0;
  private readonly awaitingIdle: (() => void)[] = [];

  constructor(
    private readonly worker: number,
    private readonly concurrency: number,
    private readonly run: RunChunk,
  ) {}

  /** Takes the worker of each replica. It applies to the records already waiting. */
  resize(replicas: number[]): void {
    this.targets = [...new Set(replicas)].map((worker) => {
      const target = this.targets.find((old) => old.worker === worker) ?? { worker, replicas: 0, busy: 0, chunks: 0 };
      target.replicas = replicas.filter((other) => other === worker).length;
      return target;
    });
    // Other workers are fed first, since a chunk that runs here blocks this thread.
    this.targets.sort((a, b) => Number(a.worker === this.worker) - Number(b.worker === this.worker));
    this.dispatch();
  }

  /** `done` gets the output in input order. Submissions may finish in any order. */
  submit(input: Batch, done: (outcome: Outcome) => void, tables?: TableVersions): void {
    if (input.length === 0) {
      done(new Outcome());
      return;
    }
    this.unfinished += input.length;
    this.waiting.push({ input, tables, next: 0, parts: [], missing: input.length, done });
    this.dispatch();
  }

  /** Resolves once every submitted record has come back. */
  async idle(): Promise<void> {
    if (this.unfinished > 0) await new Promise<void>((resolve) => this.awaitingIdle.push(resolve));
  }

  private dispatch(): void {
    if (this.dispatching) return;
    this.dispatching = true;
    const began = performance.now();
    while (this.waiting.length > 0) {
      const target = this.freestTarget();
      if (!target) break;
      this.handOut(target, this.waiting[0]);
      const blocked = target.worker === this.worker && this.concurrency === 0;
      if (blocked && this.waiting.length > 0 && (this.targets.length > 1 || performance.now() - began > CHUNK_MS)) {
        // Lets results and new replicas in before the next chunk.
        setImmediate(() => {
          this.dispatching = false;
          this.dispatch();
        });
        return;
      }
    }
    this.dispatching = false;
  }

  private freestTarget(): Target | undefined {
    const free = this.targets.filter((target) => this.room(target) > 0);
    const use = (target: Target): number => target.busy / target.replicas;
    if (this.concurrency > 0) return free.sort((a, b) => use(a) - use(b))[0];
    // A second chunk keeps a worker busy while this one computes, unless it is the last and this one would sit idle.
    const [{ input, next }] = this.waiting;
    const plenty = this.waiting.length > 1 || input.length - next > this.chunkSize();
    return free.find((target) => target.chunks === 0 || plenty);
  }

  private room(target: Target): number {
    if (this.concurrency === 0) return target.chunks < 2 ? this.chunkSize() : 0;
    // A chunk comes back whole, so large pools take a little extra to keep their slots full meanwhile.
    const slots = target.replicas * this.concurrency;
    const chunk = Math.ceil(slots / 16);
    return target.busy < slots + (chunk - 1) * 8 ? chunk : 0;
  }

  private chunkSize(): number {
    return Math.max(1, Math.floor(CHUNK_MS / this.msPerRecord));
  }

  private handOut(target: Target, work: Waiting): void {
    const size = Math.min(this.room(target), work.input.length - work.next);
    const input = work.input.slice(work.next, work.next + size);
    const part = work.parts.length++;
    work.next += size;
    if (work.next === work.input.length) this.waiting.shift();
    target.busy += size;
    target.chunks++;
    const finished = (outcome: Outcome): void => {
      target.busy -= size;
      target.chunks--;
      this.msPerRecord = Math.max(this.msPerRecord / 4, outcome.tally.cpuMs / size, 1e-4);
      work.parts[part] = outcome;
      work.missing -= size;
      this.unfinished -= size;
      if (this.unfinished === 0) for (const resolve of this.awaitingIdle.splice(0)) resolve();
      if (work.missing === 0) work.done(work.parts.reduce((whole, later) => whole.extend(later)));
      this.dispatch();
    };
    this.run(target, input, finished, work.tables);
  }
}
