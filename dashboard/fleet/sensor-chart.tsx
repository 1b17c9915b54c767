import type { VNode } from 'preact';
import { useEffect, useMemo, useRef } from 'preact/hooks';
import uPlot from 'uplot';
import type { TrackPoint } from '../../src/api/fleet/track.js';
import { capitalised, numberText, quantityOf } from '../../src/api/fleet/units.js';
import { clock } from '../format.js';
import { usePlot } from '../hooks.js';
import { colour, type Theme } from '../theme.js';

const HEIGHT = 110;
const DAY_MS = 86_400_000;

interface Props {
  name: string;
  points: TrackPoint[];
  gapMs: number;
  /** The moment whose value is told. Left out: the last. */
  at?: number;
  theme: Theme;
  onPoint(at?: number): void;
  onZoom(since: number, until: number): void;
}

/** All charts span the whole track, so that one moment is at one place in each. */
function columnsOf(name: string, points: TrackPoint[], gapMs: number): uPlot.AlignedData {
  const { factor } = quantityOf(name);
  const [times, values]: [number[], (number | null | undefined)[]] = [[], []];
  for (const { time, sensors } of points) {
    const before = times.at(-1) ?? time;
    // A null breaks the line, and a fix without this sensor does not.
    if (time - before > gapMs) {
      times.push(before + 1);
      values.push(null);
    }
    times.push(time);
    values.push(Object.hasOwn(sensors, name) ? Number(sensors[name]) * factor : undefined);
  }
  return [times, values];
}

function tickText(at: number, step: number, span: number): string {
  const day = new Date(at).toLocaleDateString(undefined, { month: 'short', day: 'numeric' });
  if (step >= DAY_MS) return day;
  const time = clock(at).slice(0, step < 60_000 ? 8 : 5);
  return span > DAY_MS && time === '00:00' ? day : time;
}

function showMoment(plot: uPlot, at: number | undefined): void {
  const left = at === undefined ? -10 : plot.valToPos(at, 'x');
  if (!plot.over.matches(':hover') && Number.isFinite(left)) plot.setCursor({ left, top: 10 }, false);
}

export function SensorChart(props: Props): VNode {
  const { name, points, gapMs, at, theme } = props;
  const latest = useRef(props);
  latest.current = props;
  const readings = useMemo(() => points.filter(({ sensors }) => Object.hasOwn(sensors, name)), [points]);
  const isSwitch = typeof readings[0]?.sensors[name] === 'boolean';
  const { label, unit, factor } = quantityOf(name);
  const switchText = (value: unknown): string => (name === 'ignition' ? ['off', 'on'] : ['no', 'yes'])[Number(value)];

  const create = (target: HTMLElement): uPlot => {
    const axis = { stroke: colour('muted'), font: `10px ${colour('font')}`, ticks: { show: false }, gap: 4 };
    const options: uPlot.Options = {
      width: target.clientWidth,
      height: HEIGHT,
      ms: 1,
      padding: [10, 20, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: true, y: false, setScale: false, dist: 8 } },
      hooks: {
        draw: [(drawn) => showMoment(drawn, latest.current.at)],
        setCursor: [
          ({ cursor, data, over }) => {
            // It is also called when new data comes, wherever the pointer is.
            if (over.matches(':hover') && cursor.idx != null) latest.current.onPoint(data[0][cursor.idx]);
          },
        ],
        setSelect: [
          ({ select: { left, width }, posToVal }) =>
            latest.current.onZoom(posToVal(left, 'x'), posToVal(left + width, 'x')),
        ],
      },
      scales: {
        x: { range: (_plot, least, most) => (most - least < 10_000 ? [most - 10_000, most] : [least, most]) },
        y: isSwitch ? { range: [-0.1, 1.1] } : {},
      },
      axes: [
        {
          ...axis,
          size: 20,
          space: 64,
          grid: { show: false },
          values: (_plot, times, _axis, _space, step) =>
            times.map((time) => tickText(time, step, times[times.length - 1] - times[0])),
        },
        {
          ...axis,
          size: 52,
          space: 22,
          grid: { stroke: colour('grid'), width: 1 },
          ...(isSwitch && { splits: [0, 1], values: [0, 1].map(switchText) }),
        },
      ],
      series: [
        {},
        {
          stroke: colour('accent'),
          width: 1.5,
          points: { size: 4, fill: colour('accent') },
          ...(isSwitch && { paths: uPlot.paths.stepped?.({ align: 1 }) }),
        },
      ],
    };
    return new uPlot(options, [[], []], target);
  };
  const [holder, plot] = usePlot(create, [theme, isSwitch]);
  useEffect(() => plot?.setData(columnsOf(name, points, gapMs)), [plot, points, gapMs]);
  useEffect(() => plot && showMoment(plot, at), [plot, at]);

  const value = readings.findLast(({ time }) => time <= (at ?? Infinity))?.sensors[name];
  const title = capitalised(label);
  return (
    <section class="card chart" aria-label={title}>
      <h2>{unit ? `${title}, ${unit}` : title}</h2>
      <p class="readings">
        <b>{value === undefined ? '–' : isSwitch ? switchText(value) : numberText(Number(value) * factor, unit)}</b>
      </p>
      <div ref={holder} onPointerLeave={() => props.onPoint(undefined)} />
    </section>
  );
}
