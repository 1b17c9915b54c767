/** Questions to a worker thread that is busy. An in-process inspector session opens no port, and can interrupt a loop. */
import type { Debugger, Runtime } from 'node:inspector';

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
export async function stackOfThread(name: string, wake?: () => void): Promise<string | undefined> {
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
export async function memoryOfThread(name: string): Promise<number | undefined> {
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
