/**
 * The rule: a vehicle's fixes leave in rising order of time, each time once. A fix that was on time leaves as the
 * fleet's clock reaches it, so the wait makes it late for no window further on.
 */
import { keyedProcess, type ProcessContext, type VehicleFix } from 'contraflow';
import type { OperatorFunction } from 'rxjs';

interface Held {
  fix: VehicleFix;
  /** On the fleet's clock. */
  due: number;
}

interface Queue {
  /** By time. */
  held: Held[];
  /** The times of the last fixes to leave, which tell a repeat from a late fix. */
  gone: number[];
}

type Context = ProcessContext<Queue, VehicleFix>;

const EMPTY: Queue = { held: [], gone: [] };
const REMEMBERED_TIMES = 32;
const MOST_HELD = 4096;

/** `delay` is the wait of a fix that is already behind the fleet's clock. */
export function inOrder(name: string, delay: number, ttl: number): OperatorFunction<VehicleFix, VehicleFix> {
  function release({ held, gone }: Queue, count: number, context: Context): void {
    const times = [...gone];
    for (const { fix } of held.slice(0, count)) {
      context.emit(fix, fix.time);
      times.push(fix.time);
    }
    const rest = held.slice(count);
    context.state = { held: rest, gone: times.slice(-REMEMBERED_TIMES) };
    const forgetAt = Math.max(times[times.length - 1], context.ended ? context.time : context.horizon) + ttl;
    wakeAt(rest.length > 0 ? rest.reduce((first, { due }) => Math.min(first, due), Infinity) : forgetAt, context);
  }

  return keyedProcess<VehicleFix, Queue, VehicleFix>(name, {
    onRecord(fix, context) {
      const { held, gone } = context.state ?? EMPTY;
      const before = held.findLastIndex((other) => other.fix.time <= fix.time);
      if (held[before]?.fix.time === fix.time) return context.skip('duplicate');
      if (fix.time <= (gone.at(-1) ?? -Infinity)) {
        return gone.includes(fix.time) ? context.skip('duplicate') : context.divert('late', fix);
      }
      const behind = fix.time <= context.watermark;
      const due = behind ? context.watermark + delay : fix.time;
      const queue = { held: held.toSpliced(before + 1, 0, { fix, due }), gone };
      const overtaken = behind ? queue.held.findLastIndex((other) => other.fix.time <= fix.time - delay) + 1 : 0;
      const leaving = Math.max(overtaken, queue.held.length - MOST_HELD);
      if (leaving > 0) return release(queue, leaving, context);
      context.state = queue;
      if (due < (context.timers[0] ?? Infinity)) wakeAt(due, context);
    },
    onTimer(context) {
      const queue = context.state ?? EMPTY;
      // Forgotten by a timer, as a time to live could take fixes that still wait.
      if (queue.held.length === 0) context.state = undefined;
      else release(queue, queue.held.findLastIndex(({ due }) => due <= context.horizon) + 1, context);
    },
  });
}

function wakeAt(time: number, context: Context): void {
  context.clearTimer();
  context.setTimer(time);
}
