/** A load test in words, tables and charts, for the terminal and for --html. */

import type { Latency, Sample } from '../../loadtest/audit.js';
import type { LoadTest, LoadTestResult } from '../../loadtest/run.js';
import type { Target } from '../../loadtest/target.js';
import { chartGrid, html, htmlTable, lineChart, type Markup, page, type Series } from '../html-report.js';
import { counted, figure, grouped, table } from '../output.js';

type Table = [header: string[], rows: (string | number)[][]];

export function planLines(
  { workflow, input, results, sinks }: Target,
  load: LoadTest['load'],
  live: boolean,
): string[] {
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

export function progressLabel({ sent, toResult, toAcknowledgement, backlog }: Sample): string {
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

export function resultLines(result: LoadTestResult): string[] {
  return ['', ...tablesOf(result).flatMap((parts) => [...table(...parts), '']), ...outcomeLines(result)];
}

export function htmlReport(plan: string, result: LoadTestResult): string {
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
