/** Runs one load test: it listens for results, sends the load, waits for late results, and audits. */

import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../base/errors.js';
import type { ChangeResult, WorkflowStatus } from '../runtime/public/handles.js';
import { type Audit, audit, type Counts, countsBetween, type Latency, Ledger, type Sample, Timeline } from './audit.js';
import {
  httpSender,
  mqttSender,
  type ResultReader,
  readFileEnd,
  readTopic,
  type Sender,
  type Sending,
} from './connections.js';
import { markReader, now } from './messages.js';
import type { Target } from './target.js';

export interface LoadTest extends Sending {
  target: Target;
  warmUpMs: number;
  /** How long to wait while no result comes and the runtime has no backlog. */
  silenceMs: number;
  marksRequired: boolean;
  deploy?: { service: string; atMs: number; make(): Promise<ChangeResult> };
  status(): Promise<WorkflowStatus>;
  onSample(sample: Sample): void;
}

export interface LoadTestResult extends Audit {
  passed: boolean;
  run: string;
  workflow: string;
  source: string;
  seconds: number;
  sent: number;
  acknowledged: number;
  /** Acknowledged messages a second. */
  rate: number;
  processed: number;
  results: number;
  latency: { toAcknowledgement?: Latency; toResult?: Latency };
  deploy?: { service: string; second: number; revision: number; pausedMs: number };
  timeline: Sample[];
}

const SAMPLE_MS = 500;
/** How long repeats may take to follow the last result. */
const SETTLE_MS = 3000;

export async function runLoadTest(test: LoadTest): Promise<LoadTestResult> {
  const { target, load, credentials } = test;
  const { input, results } = target;
  const run = randomBytes(6).toString('hex');
  const fleet = { run, vehicles: load.vehicles, timeField: target.source.timeField };
  const ledger = new Ledger();
  const readMark = markReader(run, (serial, due) => ledger.arrive(serial, due));
  let reader: ResultReader | undefined;
  let sender: Sender | undefined;
  try {
    if (results?.type === 'file') reader = readFileEnd(results.path, readMark);
    else if (results) {
      // A password that was given for one broker is not shown to another.
      const isOther = input.type === 'mqtt' && input.broker !== results.broker;
      reader = await readTopic(results, isOther ? {} : credentials, readMark);
    }
    sender = await (input.type === 'mqtt'
      ? mqttSender(input, test, fleet, ledger)
      : httpSender(input.url, test, fleet, ledger));
    return { run, ...(await measure(test, ledger, sender, reader)) };
  } finally {
    await Promise.all([sender?.close?.(), reader?.close()]);
  }
}

async function measure(
  test: LoadTest,
  ledger: Ledger,
  sender: Sender,
  reader: ResultReader | undefined,
): Promise<Omit<LoadTestResult, 'run'>> {
  const first = await test.status();
  const timeline = new Timeline();
  const { start } = timeline;
  ledger.warmFrom = start + test.warmUpMs;
  const problems = new Set<string>();
  const note = (what: string) => (error: unknown) => void problems.add(`${what}: ${messageOf(error)}`);
  let [busy, seconds] = [true, 0];
  const sending = sender.send(start).finally(() => {
    seconds = Math.round(now() - start) / 1000;
  });
  // A swap lasts, so a test that has already failed makes none.
  const broken = new AbortController();
  sending.then(
    (sent) => sent.problems.length > 0 && broken.abort(),
    () => broken.abort(),
  );
  const deploying = deployInTime(test.deploy, start, AbortSignal.any([test.stop, broken.signal])).catch(
    note('The deploy failed'),
  );
  void Promise.allSettled([sending, deploying]).then(() => (busy = false));

  let [status, progress, progressAt] = [first, 0, start];
  let counts: Counts;
  for (;;) {
    await sleep(SAMPLE_MS);
    status = (await test.status().catch(note('The runtime gave no status'))) ?? status;
    counts = countsBetween(first, status, test.target);
    test.onSample(timeline.sample(ledger, counts, status));
    const reached = ledger.arrived + ledger.repeated + Math.min(counts.processed, ledger.acknowledged);
    if (busy || reached > progress) [progress, progressAt] = [reached, now()];
    else if (isOver(ledger, counts, now() - progressAt, test)) break;
  }

  const sent = await sending;
  const audited = audit(ledger, counts, test.marksRequired ? 'required' : reader ? 'tried' : 'none');
  if (reader?.problem) problems.add(`Results could no longer be read: ${reader.problem}.`);
  const allProblems = [...sent.problems, ...problems, ...audited.problems];
  // With a rate, autocannon is through with each second's share early in that second.
  if (!test.stop.aborted && sent.problems.length === 0) seconds = Math.max(seconds, test.load.durationMs / 1000);
  return {
    passed: allProblems.length === 0,
    workflow: test.target.workflow,
    source: test.target.source.name,
    seconds,
    sent: ledger.sent,
    acknowledged: ledger.acknowledged,
    rate: Math.round(ledger.acknowledged / Math.max(seconds, 0.001)),
    processed: counts.processed,
    results: ledger.arrived,
    ...audited,
    problems: allProblems,
    notes: [...(test.stop.aborted ? ['The test was stopped early.'] : []), ...sent.notes, ...audited.notes],
    latency: { toAcknowledgement: ledger.toAcknowledgement.overall(), toResult: ledger.toResult.overall() },
    deploy: await deploying,
    timeline: timeline.samples,
  };
}

function isOver(ledger: Ledger, { waiting, processed }: Counts, quietMs: number, test: LoadTest): boolean {
  const allCame = ledger.arrived > 0 && ledger.missing === 0;
  const allTaken = ledger.arrived === 0 && processed >= ledger.acknowledged;
  if (quietMs >= test.patienceMs) return true;
  // Other senders may keep the runtime busy for ever.
  if (waiting > 0) return allCame && quietMs >= SETTLE_MS;
  return allCame || quietMs >= (allTaken ? 2 * SAMPLE_MS : test.silenceMs);
}

async function deployInTime(
  deploy: LoadTest['deploy'],
  start: number,
  stop: AbortSignal,
): Promise<LoadTestResult['deploy']> {
  if (!deploy) return undefined;
  await sleep(deploy.atMs, undefined, { signal: stop }).catch(() => {});
  if (stop.aborted) return undefined;
  const { revision, pausedMs, applied } = await deploy.make();
  if (!applied) throw new Error(`"${deploy.service}" already runs that code, so nothing was swapped.`);
  return { service: deploy.service, second: Math.round(now() - start) / 1000, revision, pausedMs };
}
