/** What a new version would have given over the last hour, beside what the running one gives. */
import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { TappedRecord } from '../../src/runtime/public/handles.js';
import { type Api, ApiError, apiError, servicePath } from '../api.js';
import { amount, counted, moment } from '../format.js';
import type { Live } from '../live.js';
import { Problems, Records } from '../parts.js';
import { reachOf, SPANS } from './past.js';
import type { ChangeRequest } from './requests.js';

type Difference = TappedRecord & { only: 'old' | 'new' };
interface Summary {
  since: number;
  messages: number;
  outputs: number;
  deadLetters: number;
  same?: number;
  onlyOld?: number;
  onlyNew?: number;
}
type Line =
  | Difference
  | { progress: { done: number; total: number } }
  | { summary: Summary }
  | { error: { problems: ApiError['problems'] } };

interface Findings {
  /** From 0 to 1. */
  share: number;
  old: Difference[];
  new: Difference[];
  summary?: Summary;
  error?: ApiError;
}

/** Of each version, the latest are shown. */
const SHOWN = 20;

function withLine(found: Findings, line: Line): Findings {
  if ('only' in line) return { ...found, [line.only]: [line, ...found[line.only].slice(0, SHOWN - 1)] };
  if ('progress' in line) return { ...found, share: line.progress.done / Math.max(1, line.progress.total) };
  return 'summary' in line ? { ...found, ...line } : { ...found, error: new ApiError(500, line.error.problems) };
}

/** The replay starts when this is first shown, and is cancelled when it goes. */
export function Differences({ api, live, request }: { api: Api; live: Live; request: ChangeRequest }): VNode {
  const [reach] = useState(reachOf(live, SPANS[0].ms));
  const [found, setFound] = useState<Findings>({ share: 0, old: [], new: [] });
  useEffect(() => {
    if (!reach) return;
    const cancel = new AbortController();
    const body = { ...request.code, since: reach.since, diff: true };
    const follow = async (): Promise<void> => {
      let sofar = found;
      for await (const lines of api.lines<Line>(servicePath(request.service, 'replay'), {}, cancel.signal, body)) {
        sofar = lines.reduce(withLine, sofar);
        setFound(sofar);
      }
      if (!sofar.summary && !sofar.error) throw new ApiError(0, [{ message: 'The comparison was cut short.' }]);
    };
    follow().catch((thrown) => setFound((sofar) => ({ ...sofar, error: apiError(thrown) })));
    return () => cancel.abort();
  }, []);

  const { summary, error, share } = found;
  return (
    <section class="outcome stack" aria-label="Differences">
      <h3>What would have differed {reach?.shortfall ? 'so far' : 'over the last hour'}</h3>
      {!reach && (
        <p>This workflow keeps no history, so there is nothing to compare on. You can still apply the change.</p>
      )}
      {reach && !summary && !error && <progress value={share} aria-label="Comparing" />}
      <Problems mild problems={error?.problems} />
      {summary && (
        <>
          <p>
            {reach?.shortfall} {verdictOf(summary)}
          </p>
          <Side title="Only with the change" tone="good" count={summary.onlyNew} records={found.new} />
          <Side title="Only without it" tone="bad" count={summary.onlyOld} records={found.old} />
        </>
      )}
    </section>
  );
}

function verdictOf({ since, messages, deadLetters, same = 0, onlyOld = 0, onlyNew = 0 }: Summary): string {
  if (messages === 0) return `No message has come since ${moment(since)}.`;
  const outcome =
    onlyOld + onlyNew === 0
      ? `nothing would have differed: both versions give the same ${counted(same, 'record')}.`
      : `it would have given ${counted(same + onlyNew, 'record')} in place of ${amount(same + onlyOld)}, and ${amount(same)} of them the same.`;
  const failures = deadLetters > 0 ? ` It would have made ${counted(deadLetters, 'dead letter')}.` : '';
  return `For the ${counted(messages, 'message')} since ${moment(since)}, ${outcome}${failures}`;
}

function Side({
  title,
  tone,
  count = 0,
  records,
}: {
  title: string;
  tone: string;
  count?: number;
  records: Difference[];
}): VNode | null {
  if (count === 0) return null;
  return (
    <section class={`side ${tone}`} aria-label={title}>
      <h3>
        {title}: {amount(count)}{' '}
        {count > records.length && <span class="muted">(the last {records.length} are shown)</span>}
      </h3>
      <Records records={records} />
    </section>
  );
}
