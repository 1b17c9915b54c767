/** Turns the forms of changes into the API's request bodies. */
import { ApiError } from '../api.js';

export const VERBS = {
  deploy: 'Deploy',
  rollback: 'Roll back',
  promote: 'Promote',
  scale: 'Scale',
  insert: 'Insert',
  remove: 'Remove',
};

export interface Change {
  verb: keyof typeof VERBS;
  /** For an insert, the node that the new service reads at first. */
  service: string;
  /** For a promotion, the id in the report on the page. */
  shadow?: string;
}

const text = (form: FormData, name: string): string => String(form.get(name) ?? '').trim();

/** With `keepsCode`, params alone will do. */
export function codeIn(form: FormData, keepsCode = false): object {
  const [code, params] = [text(form, 'code'), text(form, 'params')];
  // Not trimmed, so that the place of a fault is the form's.
  const sql = text(form, 'sql') && String(form.get('sql'));
  if (code && sql) throw new ApiError(400, [{ message: 'Give either code or a query, not both.' }]);
  if (!code && !sql && !(keepsCode && params)) throw new ApiError(400, [{ message: 'Give code or a query.' }]);
  const given = sql ? { sql } : code && { [/^[\w-]+$/.test(code) ? 'use' : 'file']: code };
  try {
    return { ...given, params: params ? JSON.parse(params) : undefined };
  } catch (error) {
    throw new ApiError(400, [{ message: `The params are not JSON: ${(error as Error).message}` }]);
  }
}

export function requestOf({ verb, service, shadow }: Change, form: FormData): { service: string; body: object } {
  const resetState = form.has('resetState') || undefined;
  switch (verb) {
    case 'deploy':
      return { service, body: { ...codeIn(form, true), resetState } };
    case 'scale':
      return { service, body: { replicas: text(form, 'replicas') ? Number(text(form, 'replicas')) : 'auto' } };
    case 'insert': {
      const before = form.has('before') ? form.getAll('before') : undefined;
      const isQuery = text(form, 'sql') !== '' || /\.sql$/i.test(text(form, 'code'));
      const from = isQuery ? undefined : form.getAll('from');
      if (from?.length === 0) throw new ApiError(400, [{ message: 'Choose at least one node for it to read.' }]);
      return { service: text(form, 'name'), body: { ...codeIn(form), from, before } };
    }
    case 'remove': {
      const readers = text(form, 'readers');
      const windows = form.has('discard') ? 'discard' : 'flush';
      return { service, body: { windows, ...(readers && { [readers]: true }) } };
    }
    default:
      return { service, body: { resetState, shadow } };
  }
}
