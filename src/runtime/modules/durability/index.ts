/** The way in to the check of a service's code. Only a user's own service loads the parser. */
import { messageOf } from '../../../base/errors.js';
import type { Bundle } from '../bundle.js';
import { isBuiltIn } from '../find-file.js';
import { scriptName } from '../locate.js';
import type { Durability } from './check.js';

export type { Durability };

export const NO_FINDINGS: Durability = { refusals: [], warnings: [], suspects: [] };

/** A version's loading and its trial both ask. They run on a spare thread, which ends with the change. */
const known = new Map<string, Durability>();

export async function durabilityOf(bundle: Bundle): Promise<Durability> {
  if (isBuiltIn(bundle.file) || bundle.code === '') return NO_FINDINGS;
  const { checkDurability } = await import('./check.js');
  const name = `${bundle.file} ${scriptName(bundle)}`;
  try {
    const found = known.get(name) ?? checkDurability(bundle);
    known.set(name, found);
    return found;
  } catch (error) {
    // Code that Node runs is not refused because the parser cannot read it.
    const message = `the code was not checked for what cannot be made durable: ${messageOf(error)}`;
    return { ...NO_FINDINGS, warnings: [{ message, place: { file: bundle.file } }] };
  }
}
