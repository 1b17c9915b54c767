/** Applies a change that was previewed. If no answer comes, it finds out whether the change was made. */
import type { ChangeResult, HistoryEntry, RuntimeStatus } from '../../src/runtime/public/handles.js';
import { type Api, ApiError, apiError, refusal, servicePath } from '../api.js';
import type { ChangeRequest } from './requests.js';

const ASK_AGAIN_MS = 1000;

/** `inferred`: its answer was lost, so this is the preview with the revision that it became. */
export type Answer = ChangeResult & { inferred?: boolean };

interface Waiter {
  lost(): void;
  /** Nobody waits for the outcome any more. */
  signal: AbortSignal;
}

export function send(api: Api, { verb, service, code, options }: ChangeRequest, stage: object): Promise<ChangeResult> {
  const { allowOutside, ...body } = { ...code, ...options, ...stage };
  // It is only for history, which a change with no `since` does not run over.
  return api.post(servicePath(service, verb), { ...body, ...(body.since && { allowOutside }) });
}

/** A proxy may answer in the runtime's place, and a runtime that stops may have stored the change first. */
const isInDoubt = ({ status }: ApiError): boolean => status === 0 || [502, 503, 504].includes(status);

export async function apply(api: Api, request: ChangeRequest, preview: ChangeResult, waiter: Waiter): Promise<Answer> {
  const sentAt =
    (await api.get<{ history: HistoryEntry[] }>('history', { limit: 1 }).catch(notSent)).history[0]?.at ?? 0;
  let outcome: Promise<Answer> = send(api, request, { ifRevision: preview.revision, ifDigest: preview.digest });
  for (;;) {
    try {
      return await outcome;
    } catch (thrown) {
      if (!isInDoubt(apiError(thrown)) || waiter.signal.aborted) throw thrown;
    }
    waiter.lost();
    await new Promise((done) => setTimeout(done, ASK_AGAIN_MS));
    outcome = findOut(api, request, preview, sentAt);
  }
}

function notSent(thrown: unknown): never {
  throw refusal(`${apiError(thrown).message}, so the change was not sent.`);
}

/** The change named the revision that it was made against, so it became the next one or none. */
async function findOut(api: Api, request: ChangeRequest, preview: ChangeResult, sentAt: number): Promise<Answer> {
  // Changes take turns, so this one is over once a later dry run is.
  const again = await send(api, request, { dryRun: true, resetState: undefined, since: undefined }).catch((thrown) => {
    if (isInDoubt(apiError(thrown))) throw thrown;
  });
  const [{ revision: running, backfills = [] }] = (await api.get<RuntimeStatus>('status')).workflows;
  // It takes no turn while it reads history, and behind a proxy it goes on.
  if (backfills.some(({ service }) => service === request.service)) throw new ApiError(0, []);
  const since = (await api.get<{ history: HistoryEntry[] }>('history')).history.filter(({ at }) => at > sentAt);
  const revision = preview.revision + 1;
  // A crash can come between storing a change and listing it. A start with no edits makes no revision.
  const made = since.find((it) => it.revision === revision && !(it.action === 'start' && it.summary.length === 1));
  const isAnother = made && (made.action !== request.verb || String(made.summary) !== String(preview.summary));
  const differs = request.verb === 'deploy' && again?.revision === revision && again.summary.length > 0;
  if (running >= revision && !isAnother && !differs) return { ...preview, applied: true, revision, inferred: true };

  const refused = since.findLast(
    ({ action, outcome, summary }) =>
      action === request.verb && outcome === 'refused' && summary[0].split(' ').includes(request.service),
  );
  const why =
    running >= revision ? 'Another change came first.' : (refused?.reason ?? `Revision ${running} still runs.`);
  throw refusal('The connection was lost, and the change was not made.', why);
}
