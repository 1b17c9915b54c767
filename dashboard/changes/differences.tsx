/** What a new version would have given over the last hour, beside what the running one gives. */
import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { ReplayLine } from '../../src/api/routes/replay.js';
import type { ReplayedRecord, ReplaySummary } from '../../src/runtime/public/handles.js';
import { type Api, ApiError, apiError, servicePath } from '../api.js';
import { amount, counted, moment } from '../format.js';
import type { Live } from '../live.js';
import { Problems } from '../parts.js';
import { type Compared, fieldsOf, paired } from './compared.js';
import { reachOf, SPANS } from './past.js';
import type { ChangeRequest } from './requests.js';

interface Findings {
  /** From 0 to 1. */
  share: number;
  old: ReplayedRecord[];
  new: ReplayedRecord[];
  /** The state that the service had at the start could not be used. */
  startsEmpty?: boolean;
  summary?: ReplaySummary;
  error?: ApiError;
}

/** Of each version, the latest are shown. */
const SHOWN = 20;

function withLine(found: Findings, line: ReplayLine): Findings {
  if ('id' in line) {
    const { only = 'new' } = line;
    return { ...found, [only]: [line, ...found[only].slice(0, SHOWN - 1)] };
  }
  // The dry run has given the same.
  if ('warnings' in line) return found;
  if ('progress' in line) return { ...found, share: line.progress.done / Math.max(1, line.progress.total) };
  if ('error' in line) throw new ApiError(500, line.error.problems);
  return { ...found, ...line };
}

/** The replay starts when this is first shown, and is cancelled when it goes. */
export function Differences({ api, live, request }: { api: Api; live: Live; request: ChangeRequest }): VNode {
  const [reach] = useState(reachOf(live, SPANS[0].ms));
  const isNew = request.verb === 'insert';
  const [found, setFound] = useState<Findings>({ share: 0, old: [], new: [] });
  useEffect(() => {
    if (!reach) return;
    const cancel = new AbortController();
    const { from, allowOutside, resetState, since } = request.options;
    const path = servicePath(request.service, 'replay');
    const follow = async (keepState: boolean, start = found): Promise<void> => {
      const body = {
        ...request.code,
        ...(isNew ? { from } : { diff: true, keepState }),
        allowOutside,
        since: reach.since,
      };
      let sofar = start;
      for await (const lines of api.lines<ReplayLine>(path, {}, cancel.signal, body)) {
        sofar = lines.reduce(withLine, sofar);
        setFound(sofar);
      }
      if (!sofar.summary) throw new ApiError(0, [{ message: 'The comparison was cut short.' }]);
    };
    const keepsState = !isNew && !resetState && !since;
    follow(keepsState)
      // The service may have been added, reset or rebuilt within the hour.
      .catch((thrown) => (keepsState ? follow(false, { ...found, startsEmpty: true }) : Promise.reject(thrown)))
      .catch((thrown) => setFound((sofar) => ({ ...sofar, error: apiError(thrown) })));
    return () => cancel.abort();
  }, []);

  const { summary, error, share } = found;
  const rows = summary ? paired(found.old, found.new) : [];
  const isCut = Math.max(summary?.onlyOld ?? 0, (isNew ? summary?.outputs : summary?.onlyNew) ?? 0) > SHOWN;
  return (
    <section class="outcome stack" aria-label="Differences">
      <h3>
        What {isNew ? 'it would have given' : 'would have differed'}{' '}
        {reach?.shortfall ? 'so far' : 'over the last hour'}
      </h3>
      {!reach && (
        <p>This workflow keeps no history, so there is nothing to compare on. You can still apply the change.</p>
      )}
      {reach && !summary && !error && <progress value={share} aria-label="Comparing" />}
      <Problems mild problems={error?.problems} />
      {summary && (
        <>
          <p>
            {reach?.shortfall} {verdictOf(summary, isNew)}
            {found.startsEmpty && ' The state of that time is no longer there, so both versions began with none.'}
          </p>
          <Problems
            mild
            problems={summary.causes.map(({ error, place, count }) => ({ message: `${error} (×${count})`, place }))}
          />
          {isCut && (
            <p class="muted">
              Only the last {SHOWN} {isNew ? 'records' : 'that differ in each version'} are listed.
            </p>
          )}
          <Side title="Changed" tone="warn" rows={rows.filter((row) => row.old && row.new)} />
          <Side
            title={isNew ? 'Its records' : 'Only with the change'}
            tone="good"
            rows={rows.filter((row) => !row.old)}
          />
          <Side title="Only without it" tone="bad" rows={rows.filter((row) => !row.new)} />
        </>
      )}
    </section>
  );
}

function verdictOf(
  { messages, outputs, deadLetters, same = 0, onlyOld = 0, onlyNew = 0 }: ReplaySummary,
  isNew: boolean,
): string {
  if (messages === 0) return 'No message has come in that time.';
  const compared =
    onlyOld + onlyNew === 0
      ? `nothing would have differed: both versions give the same ${counted(same, 'record')}.`
      : `it would have given ${counted(same + onlyNew, 'record')} in place of ${amount(same + onlyOld)}, with ${amount(same)} unchanged.`;
  const outcome = isNew ? `it would have given ${counted(outputs, 'record')}.` : compared;
  const failures = deadLetters > 0 ? ` It would have made ${counted(deadLetters, 'dead letter')}.` : '';
  return `For the ${counted(messages, 'message')} of that time, ${outcome}${failures}`;
}

function Side({ title, tone, rows }: { title: string; tone: string; rows: Compared[] }): VNode | null {
  if (rows.length === 0) return null;
  return (
    <section class={`side ${tone}`} aria-label={title}>
      <h3>
        {title}: {rows.length}
      </h3>
      <ol class="rows">
        {rows.map((row) => {
          const { id, time } = (row.new ?? row.old) as ReplayedRecord;
          return (
            <li key={id}>
              <time>{moment(time)}</time>
              {fieldsOf(row).map(({ name, text, was }) => (
                <span key={name}>
                  <span class="muted">{name}</span>{' '}
                  {was === undefined ? (
                    text
                  ) : (
                    <mark>
                      {was} → {text}
                    </mark>
                  )}
                </span>
              ))}
            </li>
          );
        })}
      </ol>
    </section>
  );
}
