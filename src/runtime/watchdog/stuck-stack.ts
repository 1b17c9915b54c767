import type { Debugger } from 'node:inspector';

const PATIENCE_MS = 3000;
const STEPS = ['Debugger.enable', 'Debugger.pause', 'Debugger.resume'] as const;

type WorkerEvent =
  | { method: 'Debugger.scriptParsed'; params: Debugger.ScriptParsedEventDataType }
  | { method: 'Debugger.paused'; params: Debugger.PausedEventDataType }
  | { method?: 'Debugger.resumed'; id?: number };

/**
 * Where the worker thread of that name is now, as the text of a stack. It goes through an in-process inspector session,
 * which opens no port and can interrupt a loop. Undefined if the thread does not answer.
 * An idle thread pauses only when it next runs code, which `wake` can make it do.
 */
export async function stackOfThread(name: string, wake?: () => void): Promise<string | undefined> {
  const inspector = await import('node:inspector').catch(() => undefined);
  if (!inspector) return undefined;
  const session = new inspector.Session();
  const scripts = new Map<string, string>();
  let timer: NodeJS.Timeout | undefined;
  session.connect();
  let stack: string | undefined;
  const ask = (sessionId: string, method: (typeof STEPS)[number]): void => {
    const message = JSON.stringify({ id: STEPS.indexOf(method), method });
    session.post('NodeWorker.sendMessageToWorker', { sessionId, message });
  };
  await new Promise<void>((resolve) => {
    timer = setTimeout(resolve, PATIENCE_MS);
    session.on('NodeWorker.attachedToWorker', ({ params: { sessionId, workerInfo } }) => {
      if (!workerInfo.title.endsWith(name)) return;
      ask(sessionId, 'Debugger.enable');
      ask(sessionId, 'Debugger.pause');
    });
    session.on('NodeWorker.receivedMessageFromWorker', ({ params }) => {
      const event = JSON.parse(params.message) as WorkerEvent;
      if (event.method === 'Debugger.scriptParsed') scripts.set(event.params.scriptId, event.params.url);
      else if (event.method === 'Debugger.resumed') resolve();
      else if (event.method === undefined && event.id === STEPS.indexOf('Debugger.pause')) wake?.();
      else if (event.method === 'Debugger.paused') {
        const frames = event.params.callFrames.map(({ location }) => location);
        stack = frames
          .map((at) => `${scripts.get(at.scriptId)}:${at.lineNumber + 1}:${(at.columnNumber ?? 0) + 1}`)
          .join('\n');
        // A thread that is still paused can never be terminated.
        ask(params.sessionId, 'Debugger.resume');
      }
    });
    session.post('NodeWorker.enable', { waitForDebuggerOnStart: false });
  });
  clearTimeout(timer);
  session.disconnect();
  return stack;
}
