import { Transactor } from '../kafka/writers.js';
import type { NodeContext } from './context.js';
import type { Shift } from './duty.js';

/** Fences whoever last did this work. Afterwards the progress table holds the last thing that they committed. */
export async function takeOver(
  { spec, topics, progress }: NodeContext,
  work: string,
  shift: Shift,
): Promise<Transactor> {
  const transactor = await Transactor.open(spec, topics.name(work));
  shift.defer(() => transactor.close());
  await shift.during(progress.table.catchUp());
  return transactor;
}
