import type { Debugger } from 'node:inspector';

const PATIENCE_MS = 1500;

type WorkerEvent =
  | { method: 'Debugger.scriptParsed'; params: Debugger.ScriptParsedEventDataType }
  | { method: 'Debugger.paused'; params: Debugger.PausedEventDataType }
  | { method?: undefined };

/**
 * Where the worker thread of that name is now, as the text of a stack. It goes through an in-process inspector session,
 * which opens no port and can interrupt a loop. Undefined if the thread does not answer.
 */
export async function stackOfThread(name: string): Promise<string | undefined> {
  const inspector = await import('node:inspector').catch(() => undefined);
  if (!inspector) return undefined;
  const session = new inspector.Session();
  const scripts = new Map<string, string>();
  let timer: NodeJS.Timeout | undefined;
  session.connect();
  const stack = await new Promise<string | undefined>((resolve) => {
    timer = setTimeout(() => resolve(undefined), PATIENCE_MS);
    session.on('NodeWorker.attachedToWorker', ({ params: { sessionId, workerInfo } }) => {
      if (!workerInfo.title.endsWith(name)) return;
      for (const [id, method] of ['Debugger.enable', 'Debugger.pause'].entries()) {
        session.post('NodeWorker.sendMessageToWorker', { sessionId, message: JSON.stringify({ id, method }) });
      }
    });
    session.on('NodeWorker.receivedMessageFromWorker', ({ params }) => {
      const event = JSON.parse(params.message) as WorkerEvent;
      if (event.method === 'Debugger.scriptParsed') scripts.set(event.params.scriptId, event.params.url);
      if (event.method !== 'Debugger.paused') return;
      const frames = event.params.callFrames.map(
        ({ location }) =>
          `${scripts.get(location.scriptId)}:${location.lineNumber + 1}:${(location.columnNumber ?? 0) + 1}`,
      );
      resolve(frames.join('\n'));
    });
    session.post('NodeWorker.enable', { waitForDebuggerOnStart: false });
  });
  clearTimeout(timer);
  session.disconnect();
  return stack;
}
