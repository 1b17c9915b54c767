/**
 * Holds items until their time has come, for the windows and the sequence operators. An operator says what it holds and
 * until when, and this file decides by which clock: the watermark, or the newest event time of the key.
 */

import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../base/quantities.js';
import { keyedProcess, type Process, type ProcessContext, recheckTime, type Subkeyed } from './keyed-process.js';
import { countWhile, EMPTY_LIST, itemAt, type List, replaced, toArray } from './list.js';
import type { Settings } from './settings.js';

export function holding<In, Item, Out>(
  settings: Settings,
  { clock = 'fleet', idle, subkey }: ClockOptions & Subkeyed<In>,
  holder: Holder<In, Item, Out>,
): OperatorFunction<In, Out> {
  if (clock !== 'fleet' && clock !== 'key') settings.refuse(`clock must be 'fleet' or 'key', not '${clock}'`);
  const idleMs = settings.duration('idle', idle ?? '1m');
  const process = clock === 'key' ? onKeyClock(holder, idleMs) : onFleetClock(holder);
  return keyedProcess(settings.name, { ...process, subkey });
}

export interface ClockOptions {
  /** `fleet` (the default): the watermark. `key`: the newest event time of the key itself. */
  clock?: 'fleet' | 'key';
  /** On a key's clock: how long, on the fleet's clock, to keep waiting for a key that is overdue. Default `1m`. */
  idle?: Duration;
}

export const ON_KEY_CLOCK: ClockOptions = { clock: 'key' };

export type Emitter<Out> = Pick<ProcessContext<unknown, Out>, 'key' | 'time' | 'ended' | 'emit' | 'skip'>;
/** Given on the fleet's clock only, where each item has a timer at its due time. */
type Timers = Pick<ProcessContext<unknown, unknown>, 'setTimer' | 'clearTimer'> | undefined;

export interface Holder<In, Item, Out> {
  due(item: Item): number;
  /** Gives the items in order of due time, or undefined for a late record. All that was due by `clock` has gone. */
  add(items: List<Item>, record: In, clock: number, emitter: Emitter<Out>, timers: Timers): List<Item> | undefined;
  /** `atEnd`: it goes only because the input has ended. */
  release(item: Item, emitter: Emitter<Out>, atEnd: boolean): void;
  /**
   * Gives the result of an item for which records may yet come, and returns what to keep for them: the item itself
   * if it has nothing new to give. Left out: the item is released.
   */
  flush?(item: Item, emitter: Emitter<Out>): Item;
  /** On the fleet's clock, a flushed item takes records until the watermark is so far past it. */
  revisableMs?: number;
  /** It holds records back from later operators, so it lets go of a silent key first, and is `idle` only to forget. */
  delaysRecords?: boolean;
}

interface OwnClock<Item> {
  items: List<Item>;
  newest: number;
  /** When the key counts as silent, on the fleet's clock. Undefined once that has passed. */
  deadline: number | undefined;
  /** Its last record was ahead of its time. */
  ahead?: true;
}

/** Either clock reads the other's state, since a swap may change the clock. */
type Held<Item> = List<Item> | OwnClock<Item>;

/** A timer here fires only at the end of the input, once the operators before it have given up what they hold. */
const END_OF_TIME = 8.64e15;
/** How long a silent key's flushed items wait for the rest of their records. */
const FLUSHED_KEY_MS = 86_400_000;

function itemsOf<Item>(state: Held<Item> | undefined): List<Item> {
  if (!state) return EMPTY_LIST;
  return 'items' in state ? state.items : state;
}

function ownClockOf<Item>(state: Held<Item> | undefined): OwnClock<Item> | undefined {
  return state && 'items' in state ? state : undefined;
}

function releaseDue<In, Item, Out>(
  holder: Holder<In, Item, Out>,
  items: List<Item>,
  clock: number,
  emitter: Emitter<Out>,
): List<Item> {
  const atEnd = clock === Infinity && emitter.ended;
  let gone = 0;
  while (gone < items.length && holder.due(itemAt(items, gone)) <= clock)
    holder.release(itemAt(items, gone++), emitter, atEnd);
  return replaced(items, 0, gone);
}

/** The same list if none of those items had anything new to give. */
function flushed<In, Item, Out>(
  holder: Holder<In, Item, Out>,
  items: List<Item>,
  [from, to]: [number, number],
  emitter: Emitter<Out>,
): List<Item> {
  const before = toArray(items, from, to);
  const after = before.map((item) => holder.flush?.(item, emitter) ?? item);
  return after.some((item, at) => item !== before[at]) ? replaced(items, from, to, after) : items;
}

function forget(context: ProcessContext<unknown, unknown>): void {
  context.state = undefined;
  context.clearTimer();
}

function onFleetClock<In, Item, Out>(holder: Holder<In, Item, Out>): Process<In, Held<Item>, Out> {
  const { revisableMs = 0 } = holder;
  return {
    onRecord(record, context) {
      const items = holder.add(itemsOf(context.state), record, context.watermark - revisableMs, context, context);
      if (items) context.state = items;
      else context.divert('late', record);
    },
    onTimer(context) {
      const clock = context.ended && context.nextTimer === undefined ? Infinity : context.time;
      const final = holder.flush ? Math.min(clock, context.earned - revisableMs) : clock;
      const items = releaseDue(holder, itemsOf(context.state), final, context);
      if (items.length === 0) return forget(context);
      const earlier = countWhile(items, (item) => holder.due(item) < clock);
      const due = countWhile(items, (item) => holder.due(item) <= clock);
      context.state = flushed(holder, items, [earlier, due], context);
      // The next has a timer already, unless a swap changed the settings.
      if (due < items.length) context.setTimer(holder.due(itemAt(items, due)));
      else if (context.nextTimer === undefined) context.setTimer(recheckTime(context, holder.due(itemAt(items, 0))));
    },
  };
}

function onKeyClock<In, Item, Out>(holder: Holder<In, Item, Out>, idle: number): Process<In, Held<Item>, Out> {
  const { delaysRecords } = holder;
  const patience = delaysRecords ? 0 : idle;
  const lastDue = (items: List<Item>): number => holder.due(itemAt(items, items.length - 1));
  return {
    emitsHeld: true,
    onRecord(record, context) {
      const own = ownClockOf(context.state);
      const ahead = context.time > context.present;
      // One record from the future must not make the key's next ones late. A second shows that its clock is fast.
      const newest =
        ahead && !own?.ahead ? (own?.newest ?? context.watermark) : Math.max(own?.newest ?? -Infinity, context.time);
      const open = releaseDue(holder, itemsOf(context.state), newest - 1, context);
      const items = holder.add(open, record, newest - 1, context, undefined);
      if (!items) return context.divert('late', record);
      const deadline = lastDue(items) + Math.max(0, context.horizon - Math.max(newest, context.time)) + patience;
      context.state = ahead ? { items, newest, deadline, ahead } : { items, newest, deadline };
      // A timer that is too early moves itself on when it fires, which spares most records the work.
      if ((context.nextTimer ?? Infinity) <= deadline) return;
      context.clearTimer();
      context.setTimer(deadline);
      if (!delaysRecords) context.setTimer(END_OF_TIME);
    },
    onTimer(context) {
      const own = ownClockOf(context.state);
      if (context.ended) {
        if (context.timers.includes(END_OF_TIME)) return;
      } else if (own?.deadline !== undefined) {
        if (own.deadline > context.time) return context.setTimer(own.deadline);
        // The fleet's clock may have leapt while this key was in mid-upload, so it has until the clock next moves.
        context.state = { ...own, deadline: undefined };
        return context.setTimer(context.horizon + 1);
      }
      const items = itemsOf(context.state);
      const kept = context.ended ? items : flushed(holder, items, [0, items.length], context);
      if (kept !== items) {
        // Its clock starts afresh, since it may come back with a backlog that is older than its last record.
        context.state = { items: kept, newest: -Infinity, deadline: undefined };
        return context.setTimer(context.horizon + FLUSHED_KEY_MS);
      }
      releaseDue(holder, items, Infinity, context);
      forget(context);
      if (!delaysRecords || context.ended || items.length === 0) return;
      context.state = { items: EMPTY_LIST, newest: lastDue(items), deadline: undefined };
      context.setTimer(context.horizon + Math.max(1, idle));
    },
  };
}
