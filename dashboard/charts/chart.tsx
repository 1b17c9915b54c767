import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Sample } from '../../src/api/routes/dashboard.js';
import type { HistoryEntry } from '../../src/runtime/public/handles.js';
import { clock } from '../format.js';
import { usePlot } from '../hooks.js';
import { Explanation, toneOf } from '../panels/history.js';
import { Key } from '../parts.js';
import type { Theme } from '../theme.js';
import { type ChartSpec, columnsOf, createPlot, INSET, spanOf } from './plot.js';

interface Props {
  spec: ChartSpec;
  samples: Sample[];
  marks: HistoryEntry[];
  theme: Theme;
}

export function Chart({ spec, samples, marks, theme }: Props): VNode {
  const [pointed, setPointed] = useState<number>();
  const [explained, setExplained] = useState<HistoryEntry>();
  const [holder, plot] = usePlot((target) => createPlot(spec, target, setPointed), [theme]);
  useEffect(() => plot?.setData(columnsOf(spec, samples)), [plot, samples]);

  const shown = samples.at(pointed ?? -1);
  const [start, end] = spanOf(samples.map(({ at }) => at));
  const visible = marks.filter(({ at }) => at >= start && at <= end);
  return (
    <section class="card chart" aria-label={spec.title}>
      <h2>
        {spec.title} {pointed !== undefined && shown && <time>at {clock(shown.at)}</time>}
      </h2>
      <p class="readings">
        {spec.series.map(({ field, label, tone }) => (
          <span key={field}>
            <b>{shown?.[field] === undefined ? '–' : spec.format(shown[field])}</b> <Key tone={tone}>{label}</Key>
          </span>
        ))}
      </p>
      <div class="plot">
        <div ref={holder} />
        <div class="marks" style={{ left: `${INSET.left}px`, right: `${INSET.right}px` }}>
          {visible.map((entry) => (
            <button
              key={`${entry.at} ${entry.summary}`}
              type="button"
              class={`mark ${toneOf(entry)}`}
              style={{ left: `${((entry.at - start) / (end - start)) * 100}%` }}
              tabIndex={spec.steps && visible.slice(-5).includes(entry) ? 0 : -1}
              aria-label={`${entry.action} at ${clock(entry.at)}: ${entry.summary.join('; ')}`}
              onMouseEnter={() => setExplained(entry)}
              onFocus={() => setExplained(entry)}
              onMouseLeave={() => setExplained(undefined)}
              onBlur={() => setExplained(undefined)}
            />
          ))}
        </div>
      </div>
      {explained && visible.some(({ at }) => at === explained.at) && (
        <div class="card popover" role="tooltip">
          <Explanation entry={explained} />
        </div>
      )}
    </section>
  );
}
