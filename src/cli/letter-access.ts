/** Where `dead-letters` finds them: with a runtime, or in a data directory that none holds. */
import type { DeadLetterFilter, LetterInspection, StoredDeadLetter } from '../runtime/public/handles.js';
import { type ClientOptions, createClient, localDataDir } from './client.js';

type Answer<Method extends keyof LetterInspection> = Awaited<ReturnType<LetterInspection[Method]>>;

export interface LetterAccess {
  stopped: boolean;
  list(query: Omit<DeadLetterFilter, 'numbers'> & { limit: number }): Promise<Answer<'deadLetters'>>;
  show(number: number): Promise<StoredDeadLetter>;
  retry(filter: Omit<DeadLetterFilter, 'includeRetried'>, all?: boolean): Promise<Answer<'retryDeadLetters'>>;
  purge(): Promise<Answer<'purgeDeadLetters'>>;
}

export async function letterAccess(flags: ClientOptions): Promise<LetterAccess> {
  return (await inDirectory(flags)) ?? atRuntime(flags);
}

function atRuntime(flags: ClientOptions): LetterAccess {
  const client = createClient(flags);
  return {
    stopped: false,
    list: (query) => client.get(['dead-letters'], query),
    show: (number) => client.get(['dead-letters', String(number)]),
    retry: (filter, all) => client.post(['dead-letters', 'retry'], { ...filter, all }),
    purge: () => client.post(['dead-letters', 'purge'], {}),
  };
}

/** Undefined if it is for a runtime to answer. A cluster's node stores no workflow, so that includes its directory. */
async function inDirectory(flags: ClientOptions): Promise<LetterAccess | undefined> {
  const dataDir = localDataDir(flags);
  // A token is of use only to a runtime.
  if (dataDir === undefined || (flags.token && flags.dataDir === undefined)) return undefined;
  const { chooseWorkflow, storedWorkflows } = await import('../storage/layout.js');
  const { isLocked } = await import('../storage/directory-lock.js');
  const names = await storedWorkflows(dataDir);
  if (names.length === 0 || (await isLocked(dataDir))) return undefined;
  const [{ StoppedLetters }, { oneLetter }, { readableJson }] = await Promise.all([
    import('../runtime/observe/stopped-letters.js'),
    import('../runtime/observe/probes.js'),
    import('../api/readable-json.js'),
  ]);
  const letters = new StoppedLetters(dataDir, chooseWorkflow(dataDir, names, flags.workflow));
  const asFromApi = <T>(answer: T): T => JSON.parse(readableJson(answer)) as T;
  return {
    stopped: true,
    list: async (query) => asFromApi(await letters.deadLetters(query)),
    show: async (number) => asFromApi(await oneLetter(letters, String(number))),
    retry: (filter) => letters.retryDeadLetters(filter),
    purge: () => letters.purgeDeadLetters(),
  };
}
