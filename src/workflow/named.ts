import { ContraflowError } from '../base/errors.js';
import { suggestOrList } from './suggest.js';

/** Looks up a name that a user typed. */
export function named<T>(kind: string, name: string, among: Record<string, T>): T {
  if (Object.hasOwn(among, name)) return among[name];
  const hint = suggestOrList(name, Object.keys(among));
  throw new ContraflowError('NOT_FOUND', { message: `there is no ${kind} named "${name}"`, hint });
}
