/** Charts as inline SVG. Their colours come from the page's style sheet, so they follow its light or dark scheme. */
import { figure } from './figure.js';
import { html, type Markup } from './markup.js';

export interface Series {
  name: string;
  points: [x: number, y: number][];
}

export interface LineChart {
  title: string;
  xLabel: string;
  series: Series[];
  /** A level to compare with, such as an objective. */
  limit?: { name: string; value: number };
}

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [520, 230, 58, 504, 10, 190];
const COLOURS = 6;

/** Round numbers from 0 that reach `most`. */
export function ticksTo(most: number): number[] {
  if (!(most > 0)) return [0, 1];
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = power * ([1, 2, 5].find((times) => times * power * 6 >= most) ?? 10);
  return Array.from({ length: Math.ceil(most / step - 1e-9) + 1 }, (_, index) => index * step);
}

/** About two points a pixel. Each stretch keeps its lowest and highest, so that no spike is lost. */
function thinned(points: Series['points']): Series['points'] {
  const stretch = Math.ceil(points.length / WIDTH);
  if (stretch <= 2) return points;
  return Array.from({ length: Math.ceil(points.length / stretch) }, (_, index) => {
    const byHeight = points.slice(index * stretch, (index + 1) * stretch).sort((a, b) => a[1] - b[1]);
    return [byHeight[0], byHeight[byHeight.length - 1]].sort((a, b) => a[0] - b[0]);
  }).flat();
}

export function lineChart({ title, xLabel, series, limit }: LineChart): Markup {
  const lines = series.map(({ points }) => thinned(points.filter((point) => point.every(Number.isFinite))));
  const most = (axis: number): number => lines.flat().reduce((high, point) => Math.max(high, point[axis]), 0);
  const xEnd = most(0) || 1;
  const yTicks = ticksTo(Math.max(most(1), limit?.value ?? 0));
  const x = (value: number): string => (LEFT + ((RIGHT - LEFT) * value) / xEnd).toFixed(1);
  const y = (value: number): string => (BOTTOM - ((BOTTOM - TOP) * value) / yTicks[yTicks.length - 1]).toFixed(1);
  const level = (value: number, kind: string): Markup =>
    html`<line class="${kind}" x1="${LEFT}" x2="${RIGHT}" y1="${y(value)}" y2="${y(value)}"/>`;
  const parts = [
    yTicks.map((tick) => [
      level(tick, 'grid'),
      html`<text x="${LEFT - 6}" y="${y(tick)}" dy="4" text-anchor="end">${figure(tick)}</text>`,
    ]),
    ticksTo(xEnd)
      .filter((tick) => tick <= xEnd)
      .map((tick) => html`<text x="${x(tick)}" y="${BOTTOM + 16}" text-anchor="middle">${figure(tick)}</text>`),
    html`<text x="${(LEFT + RIGHT) / 2}" y="${HEIGHT - 6}" text-anchor="middle">${xLabel}</text>`,
    limit ? level(limit.value, 'limit') : '',
    lines.map((points, index) => {
      const path = points.map((point) => `${x(point[0])},${y(point[1])}`).join(' ');
      return html`<polyline class="c${index % COLOURS}" points="${path}"><title>${series[index].name}</title></polyline>`;
    }),
  ];
  const legend = [
    series.map(({ name }, index) => html`<span><i class="c${index % COLOURS}"></i>${name}</span>`),
    limit ? html`<span><i class="limit"></i>${limit.name}</span>` : '',
  ];
  return framed(title, HEIGHT, html`${parts}`, html`<p class="legend">${legend}</p>`);
}

export function barChart(title: string, bars: { name: string; value: number }[]): Markup {
  const [left, span, row] = [170, 280, 26];
  const most = Math.max(...bars.map(({ value }) => value), 0) || 1;
  const rows = bars.map(({ name, value }, index) => {
    const [top, width] = [index * row + 4, Math.round((span * value) / most)];
    // The end of a path says more than its start.
    const label = name.length > 22 ? `…${name.slice(-21)}` : name;
    return [
      html`<text x="${left - 8}" y="${top + 13}" text-anchor="end">${label}</text>`,
      html`<rect class="c${index % COLOURS}" x="${left}" y="${top}" width="${width}" height="18" rx="2"/>`,
      html`<text x="${left + width + 6}" y="${top + 13}">${figure(value)}</text>`,
    ];
  });
  return framed(title, bars.length * row + 4, html`${rows}`, html``);
}

function framed(title: string, height: number, body: Markup, below: Markup): Markup {
  return html`<figure><figcaption>${title}</figcaption><svg viewBox="0 0 ${WIDTH} ${height}" role="img" aria-label="${title}">${body}</svg>${below}</figure>`;
}
