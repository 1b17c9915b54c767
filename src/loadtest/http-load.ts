/** autocannon on an HTTP source, one record a request. Each connection waits for its answer before it sends again. */
import type { Ledger } from './ledger.js';
import { type Fleet, now, payloadParts, Template } from './messages.js';
import type { Sender } from './mqtt-load.js';

interface HttpLoad {
  fleet: Fleet;
  token: string;
  connections: number;
  /** Left out: as fast as answers come. */
  rate?: number;
  durationMs: number;
}

/** The rate limit, and a full journal. Any other refusal is a fault. */
const PUSH_BACK = [429, 503];

type Posted = { serial: number; due: number };

export async function httpSender(url: string, load: HttpLoad, ledger: Ledger): Promise<Sender> {
  const { default: autocannon } = await import('autocannon');
  const template = new Template(payloadParts(load.fleet));
  const refusals = new Map<number, number>();
  const options: import('autocannon').Options = {
    url,
    method: 'POST',
    headers: { authorization: `Bearer ${load.token}`, 'content-type': 'application/json' },
    connections: load.connections,
    overallRate: load.rate,
    maxOverallRequests: load.rate && Math.max(load.connections, Math.round((load.rate * load.durationMs) / 1000)),
    duration: load.durationMs / 1000,
    // It looks whether its time is up only this often.
    sampleInt: 50,
    requests: [
      {
        setupRequest(request, context) {
          const { serial, due } = Object.assign(context, { serial: ledger.send(), due: now() });
          request.body = Buffer.from(template.bytes);
          template.stamp(request.body, 0, serial, due);
          return request;
        },
        onResponse(status, _body, context) {
          if (status === 202) ledger.acknowledge((context as Posted).serial, (context as Posted).due);
          else refusals.set(status, (refusals.get(status) ?? 0) + 1);
        },
      },
    ],
  };
  return {
    close: async () => {},
    send: (_start, stop) =>
      new Promise((resolve, reject) => {
        // Without `bailout` it would dial a runtime that has gone in a tight loop.
        const cannon = autocannon({ ...options, bailout: 10 * load.connections }, (error, result) => {
          if (error) return reject(error);
          const notes: string[] = [];
          const problems = result.errors > 0 ? [`${result.errors} requests timed out or lost their connection.`] : [];
          for (const [status, count] of refusals) {
            const advice = status === 429 ? '; raise `run --rate-limit`' : '';
            (PUSH_BACK.includes(status) ? notes : problems).push(
              `${count} requests were refused with HTTP ${status}${advice}.`,
            );
          }
          resolve({ problems, notes });
        });
        if (stop.aborted) cannon.stop();
        stop.addEventListener('abort', () => cannon.stop());
      }),
  };
}
