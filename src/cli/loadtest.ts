/** The `loadtest` command: it checks the flags, runs the test, and reports the result in words, tables and charts. */

import { writeFile } from 'node:fs/promises';
import { ContraflowError } from '../base/errors.js';
import { noteSecrets } from '../base/redaction.js';
import type { Latency, Sample } from '../loadtest/audit.js';
import { type Load, MOST_MESSAGES, type Shape, scheduleOf } from '../loadtest/messages.js';
import { type LoadTest, type LoadTestResult, runLoadTest } from '../loadtest/run.js';
import { checkIsLocal, chooseTarget, type Target, type TargetChoices } from '../loadtest/target.js';
import type { ChangeResult, RuntimeStatus, WorkflowStatus } from '../runtime/public/handles.js';
import type { ConnectorList } from '../workflow/connector-list.js';
import { secretsOf } from '../workflow/secrets.js';
import { Client, type ClientOptions } from './client.js';
import {
  chartGrid,
  checkReportFile,
  html,
  htmlTable,
  lineChart,
  type Markup,
  page,
  type ReportFlags,
  type Series,
} from './html-report.js';
import { usageError } from './options.js';
import { counted, figure, grouped, printNote, printResult, progressBar, type Table, table } from './output.js';
import { withScratchCopy } from './scratch-copy.js';
import { codeAndParams } from './service-code.js';
import { stopSignal } from './signals.js';

export interface LoadtestFlags extends ClientOptions, TargetChoices, ReportFlags {
  live?: boolean;
  rate: number;
  duration?: number;
  shape: Shape;
  baseRate?: number;
  vehicles: number;
  connections?: number;
  flatOut?: boolean;
  warmUp?: number;
  patience?: number;
  deploy?: string;
  deployAt?: number;
  username?: string;
  password?: string;
  brokerCa?: string;
}

function refuseIf(isWrong: unknown, message: string): void {
  if (isWrong) throw usageError(message);
}

export async function runLoadtest(flags: LoadtestFlags): Promise<void> {
  noteSecrets(secretsOf({ sources: { flags: { url: flags.broker, password: flags.password } } }));
  const load = loadOf(flags);
  await checkReportFile(flags);
  checkIsLocal('runtime', new Client(flags).base, flags);
  if (flags.broker && !flags.live) printNote('--broker is not used, since a scratch copy has a broker of its own.');
  const stop = stopSignal('Stopped without an audit.');
  const anonymous = { username: undefined, password: undefined, brokerCa: undefined };
  const { title, result } = await (flags.live
    ? test(flags, load, stop)
    : withScratchCopy(flags, stop, (copy) => test({ ...flags, ...copy, ...anonymous }, load, stop)));

  printResult(flags, { ...result, load, live: flags.live === true }, () => resultLines(result));
  if (!result.passed) process.exitCode = 1;
  if (flags.html === undefined) return;
  await writeFile(flags.html, htmlReport(title, result));
  printNote(`Wrote ${flags.html}`);
}

async function test(
  flags: LoadtestFlags,
  load: Load,
  stop: AbortSignal,
): Promise<{ title: string; result: LoadTestResult }> {
  const { username, password, brokerCa: ca, warmUp: warmUpMs = 0, patience: patienceMs = 30_000 } = flags;
  const runtime = new Client(flags);
  const { base, token } = runtime;
  const target = chooseTarget(await runtime.get<ConnectorList>(['connectors']), base, flags);
  checkSuits(target, flags);
  const client = new Client({ ...flags, workflow: target.workflow });
  const status = async (): Promise<WorkflowStatus> => (await client.get<RuntimeStatus>(['status'])).workflows[0];
  const source = (await status()).sources.find(({ name }) => name === target.source.name);
  if (source && target.source.topics && !source.connected) {
    throw new ContraflowError('UNAVAILABLE', `The source "${source.name}" is not connected; see \`contraflow status\``);
  }
  const deploy = await deployOf(flags, load.durationMs, client);

  const plan = planLines(target, load, flags.live === true);
  printNote(plan);
  const bar = progressBar();
  const result = await runLoadTest({
    ...{ target, load, warmUpMs, patienceMs, token, deploy, status },
    silenceMs: flags.patience ?? 3000,
    marksRequired: flags.audit === 'results',
    credentials: { username, password, ca },
    onSample: (sample) => bar.show((1000 * sample.second) / load.durationMs, progressLabel(sample)),
    stop,
  }).finally(bar.clear);
  return { title: plan[0], result };
}

function loadOf(flags: LoadtestFlags): Load {
  const { shape, rate, vehicles, baseRate = rate / 5, duration: durationMs = 10_000 } = flags;
  const { connections = 10, flatOut = false, warmUp = 0, deployAt = 0 } = flags;
  const load = { shape, rate, baseRate, durationMs, vehicles, connections, flatOut };
  refuseIf(baseRate > rate, '--base-rate is above --rate, which is the peak');
  refuseIf(flags.baseRate !== undefined && shape === 'constant', '--base-rate needs --shape step, ramp or spike');
  refuseIf(warmUp >= durationMs, '--warm-up is a part of --duration, and must be shorter');
  refuseIf(deployAt >= durationMs, '--deploy-at must fall within --duration');
  refuseIf(flags.deployAt !== undefined && !flags.deploy, '--deploy-at needs --deploy SERVICE=FILE');
  refuseIf(
    flags.audit === 'counts' && (flags.sink ?? flags.resultsTopic ?? flags.resultsFile),
    '--audit counts reads no results; leave out --sink, --results-topic and --results-file',
  );
  refuseIf(scheduleOf(load).total > MOST_MESSAGES, 'One test audits at most a billion messages; shorten --duration');
  return load;
}

function checkSuits({ input, source }: Target, { shape, topic, flatOut, connections }: LoadtestFlags): void {
  const has = `"${source.name}" has type ${source.type}; choose another with --source`;
  if (input.type === 'http') refuseIf(shape !== 'constant' || topic, `--shape and --topic are for MQTT, and ${has}`);
  else refuseIf(flatOut || connections, `--flat-out and --connections are for HTTP, and ${has}`);
}

/** It is compiled and checked before the run. Only its trial, which needs recent input, falls within the run. */
async function deployOf(flags: LoadtestFlags, durationMs: number, client: Client): Promise<LoadTest['deploy']> {
  if (flags.deploy === undefined) return undefined;
  const [, service, file] = /^([^=]+)=(.+)$/.exec(flags.deploy) ?? [];
  refuseIf(!file, 'Write --deploy SERVICE=FILE, as in --deploy relay=./relay-v2.ts');
  const code = await codeAndParams(file, {});
  const post = (more?: object): Promise<ChangeResult> =>
    client.post(['services', service, 'deploy'], { ...code, ...more });
  const { summary } = await post({ dryRun: true, trial: false });
  refuseIf(summary.length === 0, `"${service}" already runs ${file}, so nothing would be swapped`);
  return { service, atMs: flags.deployAt ?? durationMs / 2, make: post };
}

function planLines({ workflow, input, results, sinks }: Target, load: Load, live: boolean): string[] {
  const shaped = load.shape === 'constant' ? '' : `a ${load.shape} from ${grouped(load.baseRate)} to `;
  const pace = load.flatOut ? 'flat out' : `${shaped}${grouped(load.rate)} messages a second`;
  const to = input.type === 'mqtt' ? `${input.topic} at ${input.broker}` : input.url;
  const from = results && (results.type === 'mqtt' ? `${results.topic} at ${results.broker}` : results.path);
  const reach = sinks.length > 0 ? ` and reach its sinks (${sinks.join(', ')})` : '';
  return [
    `Sending ${pace} for ${figure(load.durationMs / 1000)} s, from ${counted(load.vehicles, 'vehicle')}, to ${to}.`,
    ...(from ? [`Reading results from ${from}.`] : []),
    live
      ? `The test records enter the real state of "${workflow}"${reach}. Nothing removes them afterwards.`
      : `This is a scratch copy of "${workflow}" on this machine, with a broker and sinks of its own. --live loads the real one.`,
  ];
}

function progressLabel({ sent, toResult, toAcknowledgement, backlog }: Sample): string {
  const latency = toResult ?? toAcknowledgement;
  const doing = sent > 0 ? `${grouped(sent)}/s` : 'waiting';
  return `${doing}${latency ? `, p99 ${figure(latency.p99)} ms` : ''}, backlog ${grouped(backlog)}`;
}

function tablesOf(result: LoadTestResult): Table[] {
  const { sent, acknowledged, rate, processed, results, lost, repeated, latency } = result;
  const row = (name: string, times: Latency | undefined): string[][] =>
    times ? [[name, ...[times.p50, times.p90, times.p99, times.p999, times.max].map(figure)]] : [];
  return [
    [
      ['sent', 'acknowledged', 'a second', 'processed', 'results', 'lost', 'repeated'],
      [[sent, acknowledged, rate, processed, result.by === 'results' ? results : '-', lost, repeated ?? '-']],
    ],
    [
      ['latency in ms', 'p50', 'p90', 'p99', 'p99.9', 'max'],
      [...row('to acknowledgement', latency.toAcknowledgement), ...row('to result', latency.toResult)],
    ],
  ];
}

function outcomeLines({ deploy, notes, problems, by }: LoadTestResult): string[] {
  const swap =
    deploy &&
    `Deployed ${deploy.service} at ${figure(deploy.second)} s as revision ${deploy.revision}; paused ${figure(deploy.pausedMs)} ms.`;
  const pass =
    by === 'results'
      ? 'Passed: each acknowledged message gave one result.'
      : "Passed, by the runtime's counts: it processed as many messages as were acknowledged.";
  const outcome = problems.length > 0 ? problems.map((problem) => `FAILED: ${problem}`) : [pass];
  return [...(swap ? [swap] : []), ...outcome, ...notes];
}

function resultLines(result: LoadTestResult): string[] {
  return ['', ...tablesOf(result).flatMap((parts) => [...table(...parts), '']), ...outcomeLines(result)];
}

function htmlReport(plan: string, result: LoadTestResult): string {
  const { timeline, by } = result;
  const line = (name: string, value: (sample: Sample) => number | undefined): Series => ({
    name,
    points: timeline.map((sample) => [sample.second, value(sample) ?? Number.NaN]),
  });
  const chart = (title: string, series: Series[]): Markup => lineChart({ title, xLabel: 'seconds', series });
  const stages = (['sent', 'acknowledged', 'processed', 'results'] as const).slice(0, by === 'results' ? 4 : 3);
  const rates = stages.map((stage) => line(stage, (sample) => sample[stage]));
  const [end, timed] =
    by === 'results' ? (['result', 'toResult'] as const) : (['acknowledgement', 'toAcknowledgement'] as const);
  const latencies = (['p50', 'p99', 'max'] as const).map((rank) => line(rank, (sample) => sample[timed]?.[rank]));
  const services = [...new Set(timeline.flatMap(({ replicas }) => Object.keys(replicas)))];
  const pools = services.map((name) => line(name, ({ replicas }) => replicas[name]));
  return page(`Load test of ${result.workflow}`, [
    html`<p>${plan}</p>`,
    ...outcomeLines(result).map((text) => html`<p><b>${text}</b></p>`),
    ...tablesOf(result).map((parts) => htmlTable(...parts)),
    chartGrid([
      chart('Messages a second', rates),
      chart(`Latency to the ${end}, in ms`, latencies),
      chart('Replicas', pools),
      chart('Backlog', [line('messages in the journal', ({ backlog }) => backlog)]),
    ]),
  ]);
}
