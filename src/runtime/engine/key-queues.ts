/**
 * Turns of one key may await side by side, but their effect is that of running one after another.
 * A turn commits only after the earlier ones of its key, and is run again if one of those changes what it saw.
 */
import type { Turn } from './turn.js';

interface Queue {
  /** Not yet committed, in order. */
  turns: Turn[];
  started: number;
  /** After a failure, turns start one at a time until one succeeds, so that an outage is not met with a retry storm. */
  cautious: boolean;
}

export interface TurnRunner {
  run(turn: Turn): void;
  /** Whether a timer of the key must fire before this record. */
  hasTimerBefore(turn: Turn): boolean;
  timerBefore(turn: Turn): Turn;
}

const WARY_TURNS = 20;

export class KeyQueues {
  /** How many turns of a key may be open at once. It falls to 1 once a later turn has overtaken: it would do so again. */
  overlap = Infinity;
  private readonly queues = new Map<string, Queue>();

  /** For how many more turns each key takes one at a time, because one has lately changed its subscription. */
  private wary: number;

  /** If turns may change their key's subscription, the first shows whether they do. */
  constructor(
    private readonly runner: TurnRunner,
    mayChangeSubscription: boolean,
  ) {
    this.wary = Number(mayChangeSubscription);
  }

  add(turn: Turn): void {
    let queue = this.queues.get(turn.key);
    if (!queue) {
      queue = { turns: [], started: 0, cautious: false };
      this.queues.set(turn.key, queue);
    }
    queue.turns.push(turn);
    this.advance(turn.key, queue);
  }

  touching(turn: Turn, name: string): void {
    const queue = this.queues.get(turn.key) as Queue;
    for (let at = queue.started - 1; queue.turns[at] !== turn; at--) {
      if (!queue.turns[at].touched?.includes(name)) continue;
      this.overlap = 1;
      this.undoAfter(turn, queue);
      break;
    }
    turn.touched ??= [];
    turn.touched.push(name);
  }

  /** Call it after a held turn has run a step. */
  stepped(turn: Turn): void {
    const queue = this.queues.get(turn.key) as Queue;
    this.undoIfFailed(turn, queue);
    this.advance(turn.key, queue);
  }

  private advance(key: string, queue: Queue): void {
    const { turns } = queue;
    const committed: Turn[] = [];
    while (turns.length > 0) {
      const [oldest] = turns;
      if (queue.started > 0 && oldest.holds === 0) {
        if (!oldest.failure && !this.finish(oldest, queue)) continue;
        turns.shift();
        queue.started--;
        committed.push(oldest);
      } else if (!this.startNext(queue)) break;
    }
    if (turns.length === 0) this.queues.delete(key);
    // Last, because an owner may add the next turn at once.
    for (const turn of committed) turn.owner.committed(turn);
  }

  /** False if the turn failed at that. */
  private finish(turn: Turn, queue: Queue): boolean {
    turn.leaveRelease();
    const changed = turn.replica?.finish(turn);
    this.wary = changed ? WARY_TURNS : Math.max(0, this.wary - 1);
    if (changed) this.undoAfter(turn, queue);
    this.undoIfFailed(turn, queue);
    if (!turn.failure) queue.cautious = false;
    return !turn.failure;
  }

  private startNext(queue: Queue): boolean {
    const { turns, started } = queue;
    const alone = queue.cautious || this.wary > 0 || turns[0].firing !== undefined;
    if (started >= Math.min(alone ? 1 : this.overlap, turns.length)) return false;
    if (this.runner.hasTimerBefore(turns[started])) {
      if (started > 0) return false;
      turns.unshift(this.runner.timerBefore(turns[0]));
    }
    const turn = turns[queue.started++];
    this.runner.run(turn);
    this.undoIfFailed(turn, queue);
    return true;
  }

  private undoIfFailed(turn: Turn, queue: Queue): void {
    if (!turn.failure) return;
    if (turn.wrote || turn.failure.release) {
      queue.cautious = true;
      this.undoAfter(turn, queue);
    }
    turn.undo();
    if (turn.spareRest()) queue.started--;
  }

  private undoAfter(turn: Turn, queue: Queue): void {
    while (queue.turns[queue.started - 1] !== turn) {
      const later = queue.turns[--queue.started];
      later.undo();
      later.forgetFailures();
    }
  }
}
