/** The one way to call code on another thread: `Thread` is the caller's end, and `serveCalls` the thread's. */

import { randomUUID } from 'node:crypto';
import type { Debugger, Runtime } from 'node:inspector';
import { setTimeout as sleep } from 'node:timers/promises';
import { type MessagePort, parentPort, type ResourceLimits, type Transferable, Worker } from 'node:worker_threads';
import { ContraflowError, type ErrorCode, messageOf, type Problem } from './errors.js';
import { packageFile } from './machine.js';
import { printUserText } from './printing.js';
import { Mutex } from './waiting.js';

const TERMINATE_MS = 2000;

/** A call with no id wants no reply. */
interface Call {
  id?: number;
  method: string;
  args: unknown[];
}

interface Reply {
  replyTo: number;
  result?: unknown;
  error?: { code: ErrorCode; problems: Problem[] };
}

type Args<F> = F extends (...args: infer A) => unknown ? A : never;
type Result<F> = F extends (...args: never[]) => infer R ? Awaited<R> : never;

export interface ThreadOptions<Event> {
  workerData?: unknown;
  resourceLimits?: ResourceLimits;
  /** It runs none of a user's code, so it prints nothing, and keeps the process alive only while a call is open. */
  quiet?: boolean;
  /** Takes what the thread sends with `postEvent`. */
  event?(event: Event): void;
  /** It ended without being told to. The error's cause is what the thread threw, if it did. */
  died?(error: ContraflowError): void;
}

export class Thread<Calls, Event = never> {
  /** Why it takes no more calls. */
  ended: Error | undefined;
  private readonly worker: Worker;
  private readonly name = `contraflow-${randomUUID()}`;
  private readonly waiting = new Map<number, { resolve(result: unknown): void; reject(error: Error): void }>();
  private calls = 0;
  /** A question through the inspector that is being answered would swallow a termination. */
  private readonly inspections = new Mutex();

  /** `entry` is a file in dist/. */
  constructor(
    entry: string,
    private readonly options: ThreadOptions<Event> = {},
  ) {
    const { workerData, resourceLimits, quiet, died } = options;
    const printing = { stdout: !quiet, stderr: !quiet };
    const settings = { name: this.name, workerData, resourceLimits, execArgv: [], ...printing };
    this.worker = new Worker(packageFile('dist', entry), settings);
    for (const printed of quiet ? [] : [this.worker.stdout, this.worker.stderr]) {
      printed.setEncoding('utf8').on('data', printUserText);
    }
    const lost = (message: string, cause?: unknown): void => {
      const error = new ContraflowError('WORKER_FAILED', message, { cause });
      if (this.end(error)) died?.(error);
    };
    this.worker.on('error', (error) => lost(messageOf(error), error));
    this.worker.on('exit', (code) => lost(`the worker exited with code ${code}`));
    this.worker.on('message', (message: Reply | Event) => this.receive(message));
    if (quiet) this.worker.unref();
  }

  /** Calls start in the order in which they were made, whether they want a reply or not. */
  tell<M extends keyof Calls & string>(method: M, args: Args<Calls[M]>, transfer: Transferable[] = []): void {
    this.worker.postMessage({ method, args } satisfies Call, transfer);
  }

  call<M extends keyof Calls & string>(
    method: M,
    args: Args<Calls[M]>,
    transfer: Transferable[] = [],
  ): Promise<Result<Calls[M]>> {
    return new Promise((resolve, reject) => {
      if (this.ended) return reject(this.ended);
      const id = this.calls++;
      this.worker.postMessage({ id, method, args } satisfies Call, transfer);
      this.waiting.set(id, { resolve: resolve as (result: unknown) => void, reject });
      if (this.options.quiet) this.worker.ref();
    });
  }

  /** Where the thread is now, even in an endless loop. An idle one shows that only when `wake` makes it run code. */
  stack(wake?: () => void): Promise<string | undefined> {
    return this.inspections.run(() => stackOfThread(this.name, wake));
  }

  /** The bytes of its own heap and buffers, even in an endless loop. */
  memory(): Promise<number | undefined> {
    return this.inspections.run(() => memoryOfThread(this.name));
  }

  /** Rejects the open calls and hears no more from the thread, which runs on until `stop`. False if it had ended. */
  end(error: Error): boolean {
    if (this.ended) return false;
    this.ended = error;
    for (const { reject } of this.waiting.values()) reject(error);
    this.waiting.clear();
    return true;
  }

  async stop(): Promise<void> {
    this.end(new ContraflowError('UNAVAILABLE', 'the worker was stopped'));
    await this.inspections.idle();
    // A thread that is blocked in a system call ends only when that returns.
    await Promise.race([this.worker.terminate(), sleep(TERMINATE_MS, undefined, { ref: false })]);
  }

  private receive(message: Reply | Event): void {
    if (this.ended) return;
    const { replyTo, result, error } = message as Reply;
    if (replyTo === undefined) this.options.event?.(message as Event);
    else {
      const caller = this.waiting.get(replyTo);
      this.waiting.delete(replyTo);
      if (this.options.quiet && this.waiting.size === 0) this.worker.unref();
      if (error) caller?.reject(new ContraflowError(error.code, error.problems));
      else caller?.resolve(result);
    }
  }
}

/** Answers the calls of the thread that started this one. A result of bytes is moved, so it must own its buffer. */
export function serveCalls(...targets: object[]): void {
  const caller = parentPort as MessagePort;
  caller.on('message', async ({ id, method, args }: Call) => {
    const run = (): unknown => callOn(targets, method, args);
    if (id === undefined) return void run();
    try {
      const result = await run();
      const moved = result instanceof Uint8Array ? [result.buffer as ArrayBuffer] : [];
      caller.postMessage({ replyTo: id, result } satisfies Reply, moved);
    } catch (error) {
      const { code, problems } =
        error instanceof ContraflowError ? error : new ContraflowError('WORKER_FAILED', messageOf(error));
      caller.postMessage({ replyTo: id, error: { code, problems } } satisfies Reply);
    }
  });
}

/** Calls the method on the first target that has it. */
export function callOn(targets: object[], method: string, args: unknown[]): unknown {
  const target = targets.find((candidate) => method in candidate) as object;
  return Reflect.apply(Reflect.get(target, method), target, args);
}

/** Sends the caller something that it did not ask for. */
export function postEvent(event: object, transfer: Transferable[] = []): void {
  (parentPort as MessagePort).postMessage(event, transfer);
}

// A busy thread answers no calls, so it is asked through an in-process inspector session, which opens no port.

const PATIENCE_MS = 3000;
const STEPS = ['Debugger.enable', 'Debugger.pause', 'Debugger.resume', 'Runtime.evaluate'] as const;
const OWN_MEMORY = '(({ heapUsed, external }) => heapUsed + external)(process.memoryUsage())';

type WorkerEvent =
  | { method: 'Debugger.scriptParsed'; params: Debugger.ScriptParsedEventDataType }
  | { method: 'Debugger.paused'; params: Debugger.PausedEventDataType }
  | { method?: 'Debugger.resumed'; id?: number; result?: Partial<Runtime.EvaluateReturnType> };

type Ask = (method: (typeof STEPS)[number], params?: object) => void;

/**
 * Where the worker thread of that name is now, as the text of a stack. Undefined if the thread does not answer.
 * An idle thread pauses only when it next runs code, which `wake` can make it do.
 */
async function stackOfThread(name: string, wake?: () => void): Promise<string | undefined> {
  const scripts = new Map<string, string>();
  let stack: string | undefined;
  const begin = (ask: Ask): void => {
    ask('Debugger.enable');
    ask('Debugger.pause');
  };
  await inspectThread(name, begin, (event, ask) => {
    if (event.method === 'Debugger.scriptParsed') scripts.set(event.params.scriptId, event.params.url);
    else if (event.method === undefined && event.id === STEPS.indexOf('Debugger.pause')) wake?.();
    else if (event.method === 'Debugger.paused') {
      const frames = event.params.callFrames.map(({ location }) => location);
      stack = frames
        .map((at) => `${scripts.get(at.scriptId)}:${at.lineNumber + 1}:${(at.columnNumber ?? 0) + 1}`)
        .join('\n');
      // A thread that is still paused can never be terminated.
      ask('Debugger.resume');
    }
    return event.method === 'Debugger.resumed';
  });
  return stack;
}

/** The bytes of that thread's own heap and buffers. Undefined if it does not answer. */
async function memoryOfThread(name: string): Promise<number | undefined> {
  let bytes: number | undefined;
  const begin = (ask: Ask): void => ask('Runtime.evaluate', { expression: OWN_MEMORY });
  await inspectThread(name, begin, (event) => {
    if (event.method === undefined) bytes = event.result?.result?.value;
    return event.method === undefined;
  });
  return bytes;
}

/** The session lasts until `hear` gives true. */
async function inspectThread(
  name: string,
  begin: (ask: Ask) => void,
  hear: (event: WorkerEvent, ask: Ask) => boolean,
): Promise<void> {
  const inspector = await import('node:inspector').catch(() => undefined);
  if (!inspector) return;
  const session = new inspector.Session();
  let timer: NodeJS.Timeout | undefined;
  session.connect();
  const asking =
    (sessionId: string): Ask =>
    (method, params) => {
      const message = JSON.stringify({ id: STEPS.indexOf(method), method, params });
      session.post('NodeWorker.sendMessageToWorker', { sessionId, message });
    };
  await new Promise<void>((resolve) => {
    timer = setTimeout(resolve, PATIENCE_MS);
    session.on('NodeWorker.attachedToWorker', ({ params: { sessionId, workerInfo } }) => {
      if (workerInfo.title.endsWith(name)) begin(asking(sessionId));
    });
    session.on('NodeWorker.receivedMessageFromWorker', ({ params: { sessionId, message } }) => {
      if (hear(JSON.parse(message) as WorkerEvent, asking(sessionId))) resolve();
    });
    session.post('NodeWorker.enable', { waitForDebuggerOnStart: false });
  });
  clearTimeout(timer);
  session.disconnect();
}
