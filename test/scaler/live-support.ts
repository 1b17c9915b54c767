import { setTimeout as sleep } from 'node:timers/promises';
import { onTestFinished } from 'vitest';
import type { ServiceStatus, WorkflowHandle } from '../../src/runtime/public/handles.js';
import { type Logger, silentLogger } from '../../src/telemetry/logger.js';
import { start as startAny } from '../support/runtime.js';

export async function start(...given: Parameters<typeof startAny>) {
  const started = await startAny(...given);
  return { ...started, service: (name: string) => started.service(name) as ServiceStatus };
}

/** The scaler's clock runs five times as fast, so that its waits cost the tests little. */
export const FAST = { tuning: { speedUp: 5 } };

export const waiting = (ms: number, { version = 1, copies = 1, extra = '', last = 'identity' } = {}) => `
import { defineService, keyedScan, mapAsync } from 'contraflow';
import { identity, mergeMap } from 'rxjs';
export default defineService({
  version: '${version}',
  ${extra}
  pipeline: (tasks$) => tasks$.pipe(
    mapAsync((task) => new Promise((resolve) => setTimeout(resolve, ${ms}, task))),
    mergeMap((task) => Array(${copies}).fill(task)),
    ${last},
  ),
});`;

export const oneTask = (scheduling: object = {}, task: object = {}, name = 'workflow') =>
  JSON.stringify({
    name,
    scheduling,
    sources: { in: { type: 'http' } },
    services: { task: { from: ['in'], module: './task.ts', ...task } },
    sinks: { out: { from: ['task'], type: 'file', path: `${name === 'workflow' ? 'out' : name}.ndjson` } },
  });

/** Sends numbered records until it is stopped, and then gives how many. */
export function feed(workflow: WorkflowHandle, perSecond: number, more = (_index: number) => ({})) {
  let sent = 0;
  let stopped = false;
  const began = performance.now();
  const done = (async () => {
    const writes = [];
    for (; !stopped; await sleep(10)) {
      const due = Math.floor(((performance.now() - began) * perSecond) / 1000) - sent;
      const batch = Array.from({ length: due }, () => ({ payload: JSON.stringify({ ...more(sent), index: sent++ }) }));
      if (due > 0) writes.push(workflow.ingest('in', batch));
    }
    await Promise.all(writes);
    return sent;
  })();
  const stop = () => {
    stopped = true;
    return done;
  };
  onTestFinished(async () => void (await stop()));
  return stop;
}

export function warnings() {
  const lines: string[] = [];
  const log: Logger = { ...silentLogger, warn: (_fields, message) => void lines.push(message), child: () => log };
  return { lines, log };
}

export const entries = async (workflow: WorkflowHandle, action: string) =>
  (await workflow.history()).filter((entry) => entry.action === action);

export const numbered = (count: number) => Array.from({ length: count }, (_, index) => ({ index }));
