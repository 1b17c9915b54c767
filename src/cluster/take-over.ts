import { Transactor } from '../kafka/writers.js';
import type { NodeContext } from './context.js';
import type { Shift } from './duty.js';

/** Fences whoever last did this work. Afterwards the progress table holds the last thing that they committed. */
export async function takeOver(
  { spec, topics, progress }: NodeContext,
  work: string,
  shift: Shift,
): Promise<Transactor> {
  const transactor = new Transactor(spec, topics.name(work), () => shift.ending || shift.cancelled);
  shift.defer(() => transactor.close());
  await shift.unlessEnding(transactor.fence());
  await shift.unlessEnding(progress.table.catchUp());
  return transactor;
}
