import type { Sample } from '../../loadtest/observer.js';
import type { LoadTestResult } from '../../loadtest/run.js';
import { lineChart, type Series } from '../report/charts.js';
import { html, type Markup } from '../report/markup.js';
import { chartGrid, htmlTable, page } from '../report/page.js';
import { tablesOf, verdictLines } from './summary.js';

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
    ...verdictLines(result).map((text) => html`<p><b>${text}</b></p>`),
    ...tablesOf(result).map((parts) => htmlTable(...parts)),
    chartGrid([
      chart('Messages a second', rates),
      chart(`Latency to the ${end}, in ms`, latencies),
      chart('Replicas', pools),
      chart('Backlog', [line('messages in the journal', ({ backlog }) => backlog)]),
    ]),
  ]);
}
