import type { VNode } from 'preact';
import { amount, duration } from '../format.js';
import type { Live } from '../live.js';
import type { Theme } from '../theme.js';
import { Chart } from './chart.js';
import type { ChartSpec } from './plot.js';

const CHARTS: ChartSpec[] = [
  {
    title: 'Messages a second',
    format: amount,
    series: [
      { field: 'input', label: 'input', tone: 'second' },
      { field: 'throughput', label: 'throughput', tone: 'accent' },
    ],
  },
  { title: 'Lag', format: duration, series: [{ field: 'lagMs', label: 'oldest waiting', tone: 'accent' }] },
  {
    title: 'Latency',
    format: duration,
    series: [
      { field: 'p50', label: 'median', tone: 'accent' },
      { field: 'p99', label: 'p99', tone: 'second' },
    ],
  },
  { title: 'Replicas', format: amount, steps: true, series: [{ field: 'replicas', label: 'in all', tone: 'accent' }] },
];

export function Charts({ live: { samples, history }, theme }: { live: Live; theme: Theme }): VNode {
  const applied = history.filter(({ outcome }) => outcome === 'applied');
  const changes = applied.filter(({ action }) => action !== 'rescale');
  return (
    <div class="charts">
      {CHARTS.map((spec) => (
        <Chart key={spec.title} {...{ spec, samples, theme }} marks={spec.steps ? applied : changes} />
      ))}
    </div>
  );
}
