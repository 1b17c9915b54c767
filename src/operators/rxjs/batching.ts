/** Buffers, windows and groups. A buffer gathers values and is emitted at its end; a window is emitted at its start. */

import type { Emitter } from '../durable.js';
import { EMPTY_LIST, type List, toArray } from '../list.js';
import {
  appended,
  type Callback,
  checkMembers,
  counter,
  ignore,
  inners,
  isBeginning,
  memberOf,
  type Op,
  type Operator,
  operator,
  type Project,
  Queue,
  reacting,
  type restored,
  type Source,
  streamOf,
  withoutScheduler,
} from './parts.js';

/** The open buffers or windows of one operator, oldest first. */
interface Batches {
  ids(): string[];
  /** Gives its id. */
  open(): string;
  add(id: string, value: unknown): void;
  close(id: string): void;
  /** The source has failed. */
  fail(error: unknown): void;
}

function buffers(op: Op): Batches {
  const table = op.table<List<unknown>>('buffers');
  return {
    ids: () => table.members(),
    open() {
      const id = op.newId();
      table.set(id, EMPTY_LIST);
      return id;
    },
    add(id, value) {
      const values = table.get(id);
      if (values) table.set(id, appended(op, values, value));
    },
    close(id) {
      const values = table.get(id);
      table.delete(id);
      if (values) op.release(toArray(values));
    },
    fail: (error) => op.error(error),
  };
}

function windows(op: Op): Batches {
  const table = op.table<string>('windows');
  const end = (id: string): Emitter<unknown> => {
    table.delete(id);
    return op.stream(id);
  };
  return {
    ids: () => table.members(),
    open() {
      const id = op.newId();
      table.set(id, id);
      op.next(streamOf({ operator: op.address, id, table: 'windows', member: id }));
      return id;
    },
    add: (id, value) => op.stream(id).next(value),
    close: (id) => end(id).complete(),
    fail(error) {
      for (const id of table.members()) end(id).error(error);
      op.error(error);
    },
  };
}

type Kind = (op: Op) => Batches;

/** Subscribes to the source, whose values go to every open batch, and whose end closes them all. */
function fill(op: Op, batches: Batches, added: (id: string) => void = ignore): void {
  const next = (value: unknown): void => {
    for (const id of batches.ids()) {
      batches.add(id, value);
      added(id);
    }
  };
  op.input(0, { next, error: batches.fail, complete: () => finish(op, batches) }).start();
}

function finish(op: Op, batches: Batches): void {
  for (const id of batches.ids()) batches.close(id);
  op.complete();
}

function turnOver(batches: Batches): void {
  for (const id of batches.ids()) batches.close(id);
  batches.open();
}

function byBoundaries(kind: Kind, boundaries: unknown): Operator {
  const run = (op: Op): void => {
    const batches = kind(op);
    if (isBeginning(op)) batches.open();
    fill(op, batches);
    op.input(1, { next: () => turnOver(batches), error: batches.fail, complete: ignore }).start();
  };
  return operator({}, run, boundaries);
}

function byClosing(kind: Kind, closingOf: () => Source): Operator {
  return operator({}, (op) => {
    const batches = kind(op);
    const again = (): void => {
      if (op.mayRepeat()) turnOver(batches);
      else finish(op, batches);
      closing.open();
    };
    const next = (): void => {
      closing.close();
      again();
    };
    const complete = kind === windows ? again : undefined;
    const closing = inners(op, () => closingOf(), { single: true, next, error: batches.fail, complete });
    if (isBeginning(op)) again();
    fill(op, batches);
  });
}

function byToggle(kind: Kind, openings: unknown, closingOf: Callback): Operator {
  const run = (op: Op): void => {
    const batches = kind(op);
    // Each closing has its batch's id as its index.
    const closings = inners(op, (opening) => closingOf(opening) as Source, {
      next(_, { id, index }) {
        closings.close(id);
        batches.close(String(index));
      },
      error: batches.fail,
    });
    const open = (opening: unknown): void => closings.open(opening, Number(batches.open()));
    op.input(1, { next: open, error: batches.fail, complete: ignore }).start();
    fill(op, batches);
  };
  return operator({}, run, openings);
}

function byTime(kind: Kind, spanMs: number, rest: unknown[]): Operator {
  const [everyMs, most] = withoutScheduler(rest) as [number?, number?];
  const overlaps = everyMs !== undefined && everyMs !== null && everyMs >= 0;
  return operator({}, (op) => {
    const [batches, sizes] = [kind(op), op.table<number>('sizes')];
    const open = (): void => (op.mayRepeat() ? timers.set(spanMs, batches.open()) : finish(op, batches));
    const close = (id: string): void => {
      timers.clear(id);
      sizes.delete(id);
      batches.close(id);
      if (!overlaps) open();
    };
    const timers = op.timers((id) => {
      if (id) return close(id);
      open();
      timers.repeat(everyMs as number);
    });
    const count = (id: string): void => {
      const size = (sizes.get(id) ?? 0) + 1;
      if (size >= (most as number)) close(id);
      else sizes.set(id, size);
    };
    if (isBeginning(op)) {
      if (overlaps) timers.set(everyMs);
      open();
    }
    fill(op, batches, most ? count : ignore);
  });
}

export const buffer = (boundaries: unknown): Operator => byBoundaries(buffers, boundaries);
export const window = (boundaries: unknown): Operator => byBoundaries(windows, boundaries);
export const bufferWhen = (closingOf: () => Source): Operator => byClosing(buffers, closingOf);
export const windowWhen = (closingOf: () => Source): Operator => byClosing(windows, closingOf);
export const bufferToggle = (openings: unknown, closingOf: Callback): Operator =>
  byToggle(buffers, openings, closingOf);
export const windowToggle = (openings: unknown, closingOf: Callback): Operator =>
  byToggle(windows, openings, closingOf);
export const bufferTime = (spanMs: number, ...rest: unknown[]): Operator => byTime(buffers, spanMs, rest);
export const windowTime = (spanMs: number, ...rest: unknown[]): Operator => byTime(windows, spanMs, rest);

/** Overlapping buffers share one list, which begins with the oldest of them. */
export function bufferCount(size: number, startEvery?: number | null): Operator {
  const every = startEvery ?? size;
  return reacting({}, (op) => {
    const [values, gap] = [new Queue(op), op.variable('gap', 0)];
    const emit = (): void => {
      const full = values.values();
      values.shift(every);
      op.release(full);
    };
    return {
      next(value) {
        if (gap.get() > 0) return gap.set(gap.get() - 1);
        values.push(value);
        if (values.length < size) return;
        gap.set(Math.max(0, every - size));
        emit();
      },
      complete() {
        while (values.length > 0) emit();
        op.complete();
      },
    };
  });
}

export function windowCount(size: number, startEvery = 0): Operator {
  const every = startEvery > 0 ? startEvery : size;
  return operator({}, (op) => {
    const [batches, count] = [windows(op), counter(op, '')];
    const next = (value: unknown): void => {
      const ids = batches.ids();
      for (const id of ids) batches.add(id, value);
      const seen = count() + 1;
      if (seen >= size && (seen - size) % every === 0) batches.close(ids[0]);
      if (seen % every === 0) batches.open();
    };
    if (isBeginning(op)) batches.open();
    op.input(0, { next, error: batches.fail, complete: () => finish(op, batches) }).start();
  });
}

interface GroupOptions {
  element?: Callback;
  duration?: Project;
}

export function groupBy(keyOf: Callback, given?: Callback | GroupOptions, durationOf?: Project): Operator {
  const { element, duration } = given && typeof given === 'object' ? given : { element: given, duration: durationOf };
  return operator({ outlives: true }, (op) => {
    const [groups, size] = [op.table<string>('groups'), op.variable('', 0)];
    const end = (member: string): Emitter<unknown> | undefined => {
      const id = groups.get(member);
      if (id) size.set(size.get() - 1);
      groups.delete(member);
      return id ? op.stream(id) : undefined;
    };
    const expire = ({ id, value }: { id: string; value: Parameters<typeof restored>[0] }): void => {
      durations.close(id);
      if ('stream' in value && groups.get(value.stream.member) === value.stream.id)
        end(value.stream.member)?.complete();
    };
    const durations = inners(op, duration as Project, { next: (_, inner) => expire(inner), complete: expire });
    const fail = (error: unknown): void => {
      for (const member of groups.members()) if (!op.closed) end(member)?.error(error);
      op.error(error);
    };
    const next = (value: unknown): void => {
      const key = keyOf(value);
      const member = memberOf(op, key);
      let id = groups.get(member);
      if (!id) {
        checkMembers(op, size.get(), 'groups', 'give it a `duration`, or give the service a `key` instead');
        id = op.newId();
        groups.set(member, id);
        size.set(size.get() + 1);
        const group$ = streamOf({ operator: op.address, id, table: 'groups', member, key });
        op.next(group$);
        if (duration) durations.open(group$);
      }
      op.stream(id).next(element ? element(value) : value);
    };
    const guarded = (value: unknown): void => {
      try {
        next(value);
      } catch (error) {
        fail(error);
      }
    };
    const complete = (): void => {
      for (const member of groups.members()) end(member)?.complete();
      op.complete();
    };
    op.input(0, { next: guarded, error: fail, complete }).start();
  });
}
