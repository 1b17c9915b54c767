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

export function codeIn(form: FormData): object {
  const [code, params] = [text(form, 'code'), text(form, 'params')];
  try {
    return { [/^[\w-]+$/.test(code) ? 'use' : 'file']: code, params: params ? JSON.parse(params) : undefined };
  } catch (error) {
    throw new ApiError(400, [{ message: `The params are not JSON: ${(error as Error).message}` }]);
  }
}

export function requestOf({ verb, service, shadow }: Change, form: FormData): { service: string; body: object } {
  const resetState = form.has('resetState') || undefined;
  switch (verb) {
    case 'deploy':
      return { service, body: { ...codeIn(form), resetState } };
    case 'scale':
      return { service, body: { replicas: text(form, 'replicas') ? Number(text(form, 'replicas')) : 'auto' } };
    case 'insert': {
      const before = form.has('before') ? form.getAll('before') : undefined;
      if (!form.has('from')) throw new ApiError(400, [{ message: 'Choose at least one node for it to read.' }]);
      return { service: text(form, 'name'), body: { ...codeIn(form), from: form.getAll('from'), before } };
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
