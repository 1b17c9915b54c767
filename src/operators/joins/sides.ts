/** What the two joins share: telling their sides apart, and holding records in order of event time. */
import type { ProcessContext } from '../keyed-process.js';
import { countWhile, inserted, itemAt, type List } from '../list.js';

/** The name of an input, or a test of the record. */
export type Side = string | ((record: never) => boolean);

export interface JoinOptions {
  left: Side;
  right: Side;
  /** The most records that a key holds on each side; more go to the side output `overflow`. Left out: 1,000,000. */
  limit?: number;
}

export interface Joined<Left, Right> {
  key: string;
  time: number;
  left: Left;
  right: Right;
}

export interface Held {
  readonly time: number;
  readonly record: unknown;
}

export type SideName = 'left' | 'right';
export type Sides<Item> = Readonly<Record<SideName, List<Item>>>;

export const NOTHING_HELD: Sides<never> = { left: [], right: [] };

export function sideReader(name: string, options: JoinOptions): (record: unknown, input: string) => SideName {
  const [isLeft, isRight] = (['left', 'right'] as const).map((which) => {
    const side = options[which];
    if (typeof side === 'string') return (_record: unknown, input: string): boolean => input === side;
    if (typeof side === 'function') return (record: unknown): boolean => side(record as never);
    throw new TypeError(`the join '${name}' needs "${which}": the name of an input, or a test of the record`);
  });
  if (options.left === options.right) throw new TypeError(`the join '${name}' has the same "left" and "right"`);
  const wanted = [options.left, options.right].map((side) => (typeof side === 'string' ? `"${side}"` : 'a test'));
  return (record, input) => {
    if (isLeft(record, input)) return 'left';
    if (isRight(record, input)) return 'right';
    const origin = input === '' ? 'a timer, which has no input,' : `the input "${input}"`;
    throw new Error(`a record from ${origin} fits neither side of the join '${name}' (${wanted.join(' and ')})`);
  };
}

export function limitOf(name: string, { limit = 1_000_000 }: JoinOptions): number {
  if (limit >= 1) return limit;
  throw new RangeError(`the limit of the join '${name}' must be 1 or more, not ${limit}`);
}

/** How many items have a time up to `time`, which is also where the next one of that time belongs. */
export function countUpTo(items: List<Held>, time: number): number {
  return countWhile(items, (item) => item.time <= time);
}

/** Infinity past the last item. */
export function timeAt(items: List<Held>, index: number): number {
  return index < items.length ? itemAt(items, index).time : Infinity;
}

export function insertedByTime<Item extends Held>(items: List<Item>, item: Item): List<Item> {
  return inserted(items, countUpTo(items, item.time), item);
}

/** Stores both sides with a single timer, so that a key costs one firing for each move of the clock. */
export function hold<Both extends Sides<unknown>, Out>(
  context: ProcessContext<Both, Out>,
  sides: NoInfer<Both>,
  due: number,
): void {
  context.state = sides.left.length + sides.right.length > 0 ? sides : undefined;
  if (context.nextTimer === due) return;
  context.clearTimer();
  if (due < Infinity) context.setTimer(due);
}
