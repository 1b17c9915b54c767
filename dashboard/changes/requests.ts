/** Turns the forms of changes into the API's request bodies. */
import type { RunningCode } from '../../src/runtime/public/handles.js';
import { refusal } from '../api.js';
import type { Live } from '../live.js';
import { changedParams, HIDDEN, isSameText } from './params.js';
import { reachOf } from './past.js';

export const VERBS = {
  deploy: 'Edit',
  rollback: 'Roll back',
  promote: 'Promote',
  scale: 'Scale',
  insert: 'Insert',
  remove: 'Remove',
};

export interface Change {
  verb: keyof typeof VERBS;
  /** For an insert, the node at which the new service is put at first. */
  service: string;
  /** For an insert: it is a query. */
  query?: boolean;
  /** For a promotion, the id in the report on the page. */
  shadow?: string;
}

export interface ChangeRequest {
  verb: Change['verb'];
  service: string;
  /** The code and params, if it has any. */
  code?: object;
  options: { resetState?: boolean; since?: string; allowOutside?: boolean; [name: string]: unknown };
}

const text = (form: FormData, name: string): string => String(form.get(name) ?? '').trim();

/** Of a `running` service, only what was edited. */
export function codeIn(form: FormData, running?: RunningCode): object {
  const code = text(form, 'code');
  // Not trimmed, so that the place of a fault is the form's.
  const written = text(form, 'sql') && String(form.get('sql'));
  const sql = isSameText(written, running?.sql ?? '') ? '' : written;
  if (code && sql) throw refusal('Give either code or a query, not both.');
  if (!code && !written && (!running || running.sql)) throw refusal('Give code or a query.');
  if (sql.includes(HIDDEN) && running?.sql?.includes(HIDDEN)) {
    throw refusal(`The query holds a secret, shown as ${HIDDEN}. To change the query, type the secret in its place.`);
  }
  const given = sql ? { sql } : code && { [/^[\w-]+$/.test(code) ? 'use' : 'file']: code };
  return { ...given, params: changedParams(form, running?.params) };
}

export function requestOf(
  { verb, service, shadow }: Change,
  form: FormData,
  live: Live,
  running?: RunningCode,
): ChangeRequest {
  const state = text(form, 'state');
  const resetState = state === 'empty' || undefined;
  const since = Number(state) > 0 ? reachOf(live, Number(state))?.since : undefined;
  const checks = {
    trial: form.has('noTrial') ? false : undefined,
    allowOutside: form.has('allowOutside') || undefined,
  };
  switch (verb) {
    case 'deploy':
      return { verb, service, code: codeIn(form, running), options: { resetState, since, ...checks } };
    case 'scale':
      return { verb, service, options: { replicas: text(form, 'replicas') ? Number(text(form, 'replicas')) : 'auto' } };
    case 'insert': {
      const [before, to] = ['before', 'to'].map((name) => (form.has(name) ? form.getAll(name) : undefined));
      const isQuery = text(form, 'sql') !== '' || /\.sql$/i.test(text(form, 'code'));
      const [code, from] = [codeIn(form), isQuery ? undefined : form.getAll('from')];
      if (from?.length === 0) throw refusal('Choose at least one node for it to read.');
      return { verb, service: text(form, 'name'), code, options: { from, before, to, since, ...checks } };
    }
    case 'remove': {
      const readers = text(form, 'readers');
      const windows = form.has('discard') ? 'discard' : 'flush';
      return { verb, service, options: { windows, ...(readers && { [readers]: true }) } };
    }
    default:
      return { verb, service, options: { resetState, shadow } };
  }
}
