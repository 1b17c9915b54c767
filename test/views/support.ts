import { expect, onTestFinished } from 'vitest';
import type { Run } from '../support/cli.js';

/** Asks a running runtime about its views. */
export function viewsOf(run: Run, headers = {}) {
  const ask = (path: string, init = {}) => run.request(`/api/v1/views${path}`, { headers, ...init });
  const get = async (path: string) => (await ask(path)).json();

  /** The records of all pages. */
  const all = async (path: string) => {
    const records = [];
    for (let cursor = '', more = true; more; ) {
      const page = await get(path + cursor);
      expect(page.error).toBeUndefined();
      records.push(...page.records);
      [cursor, more] = [`&cursor=${page.next}`, page.next !== undefined];
    }
    return records;
  };

  /** Its list fills as events come. */
  const follow = async (path: string, lastEventId?: string) => {
    const stop = new AbortController();
    onTestFinished(() => stop.abort());
    const own = { ...headers, accept: 'text/event-stream', ...(lastEventId && { 'last-event-id': lastEventId }) };
    const answer = await ask(path, { headers: own, signal: stop.signal });
    expect(answer.headers.get('content-type')).toBe('text/event-stream');
    const events = [];
    const read = async () => {
      let text = '';
      for await (const chunk of answer.body.pipeThrough(new TextDecoderStream())) {
        const blocks = (text + chunk).split('\n\n');
        text = blocks.pop();
        for (const block of blocks) {
          const { id, event, data } = Object.fromEntries(block.split('\n').map((line) => line.split(/: (.*)/s)));
          if (data) events.push({ id, event, data: JSON.parse(data) });
        }
      }
    };
    return { events, ended: read().catch(() => {}), stop: () => stop.abort() };
  };
  return { ask, get, all, follow };
}
