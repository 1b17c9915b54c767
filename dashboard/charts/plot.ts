import uPlot from 'uplot';
import type { Sample } from '../../src/api/routes/dashboard.js';
import { clock } from '../format.js';
import { colour } from '../theme.js';

export interface ChartSpec {
  title: string;
  format(value: number): string;
  /** Whole numbers that change at once. */
  steps?: boolean;
  series: { field: keyof Sample; label: string; tone: string }[];
}

const HEIGHT = 98;
/** Of the plotted area within the chart, which the marks share. */
export const INSET = { left: 48, right: 12 };
const SHORTEST_SPAN_MS = 60_000;
const GAP_MS = 5000;

export function spanOf(times: ArrayLike<number>): [number, number] {
  const end = times[times.length - 1] ?? Date.now();
  return [Math.min(times[0] ?? end, end - SHORTEST_SPAN_MS), end];
}

/** A time with no samples, such as a restart, breaks the line. */
export function columnsOf({ series }: ChartSpec, samples: Sample[]): uPlot.AlignedData {
  const follows = (index: number): boolean => index === 0 || samples[index].at - samples[index - 1].at < GAP_MS;
  const values = series.map(({ field }) => samples.map((sample, at) => (follows(at) ? (sample[field] ?? null) : null)));
  return [samples.map(({ at }) => at), ...values];
}

export function createPlot(spec: ChartSpec, target: HTMLElement, onPoint: (index?: number) => void): uPlot {
  const axis = { stroke: colour('muted'), font: `10px ${colour('font')}`, ticks: { show: false }, gap: 4 };
  const options: uPlot.Options = {
    width: target.clientWidth,
    height: HEIGHT,
    ms: 1,
    padding: [10, INSET.right, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, sync: { key: 'charts' } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? undefined)] },
    scales: {
      x: { range: ({ data }) => spanOf(data[0] ?? []) },
      y: { range: (_plot, _least, most) => [0, Math.max(2, (most ?? 0) * 1.1)] },
    },
    axes: [
      {
        ...axis,
        size: 20,
        space: 70,
        grid: { show: false },
        values: (_plot, times, _axis, _space, step) => times.map((at) => clock(at).slice(0, step < 60_000 ? 8 : 5)),
      },
      {
        ...axis,
        size: INSET.left,
        space: 22,
        grid: { stroke: colour('grid'), width: 1 },
        values: (_plot, values) => values.map(spec.format),
      },
    ],
    series: [
      {},
      ...spec.series.map(({ tone }) => ({
        stroke: colour(tone),
        fill: tone === 'accent' ? `${colour(tone)}18` : undefined,
        width: 1.5,
        points: { show: false },
        ...(spec.steps && { paths: uPlot.paths.stepped?.({ align: 1 }) }),
      })),
    ],
  };
  return new uPlot(options, columnsOf(spec, []), target);
}
