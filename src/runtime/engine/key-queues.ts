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

export class KeyQueues {
  private readonly queues = new Map<string, Queue>();
  /** Set once a pipeline's branches have let a later turn overtake: it would do so again. */
  private serial = false;

  constructor(private readonly run: (turn: Turn) => void) {}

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
      this.serial = true;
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
    const committed: Turn[] = [];
    while (queue.turns.length > 0) {
      if (queue.started > 0 && queue.turns[0].holds === 0) {
        const turn = queue.turns.shift() as Turn;
        queue.started--;
        if (!turn.failure) queue.cautious = false;
        committed.push(turn);
      } else if (queue.started < (queue.cautious || this.serial ? 1 : queue.turns.length)) {
        const turn = queue.turns[queue.started++];
        this.run(turn);
        this.undoIfFailed(turn, queue);
      } else break;
    }
    if (queue.turns.length === 0) this.queues.delete(key);
    // Last, because an owner may add the next turn at once.
    for (const turn of committed) turn.owner.committed(turn);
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
