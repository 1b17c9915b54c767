/**
 * The rule: turns of one key may await side by side, but their effect is that of running one after another.
 * A turn commits only after the earlier ones of its key, and is run again if one of those changes what it saw.
 */
import type { Turn } from './turn.js';

interface Lane {
  /** Not yet committed, in order. */
  turns: Turn[];
  started: number;
  /** After a failure, turns start one at a time until one succeeds, so that an outage is not met with a retry storm. */
  cautious: boolean;
}

export class KeyLanes {
  private readonly lanes = new Map<string, Lane>();
  /** Set once a pipeline's branches have let a later turn overtake: it would do so again. */
  private serial = false;

  constructor(private readonly run: (turn: Turn) => void) {}

  add(turn: Turn): void {
    let lane = this.lanes.get(turn.key);
    if (!lane) {
      lane = { turns: [], started: 0, cautious: false };
      this.lanes.set(turn.key, lane);
    }
    lane.turns.push(turn);
    this.advance(turn.key, lane);
  }

  touching(turn: Turn, name: string): void {
    const lane = this.lanes.get(turn.key) as Lane;
    for (let at = lane.started - 1; lane.turns[at] !== turn; at--) {
      if (!lane.turns[at].touched?.includes(name)) continue;
      this.serial = true;
      this.undoAfter(turn, lane);
      break;
    }
    turn.touched ??= [];
    turn.touched.push(name);
  }

  /** Call it after a held turn has run a step. */
  stepped(turn: Turn): void {
    const lane = this.lanes.get(turn.key) as Lane;
    this.undoIfFailed(turn, lane);
    this.advance(turn.key, lane);
  }

  private advance(key: string, lane: Lane): void {
    const committed: Turn[] = [];
    while (lane.turns.length > 0) {
      if (lane.started > 0 && lane.turns[0].holds === 0) {
        const turn = lane.turns.shift() as Turn;
        lane.started--;
        if (!turn.failure) lane.cautious = false;
        committed.push(turn);
      } else if (lane.started < (lane.cautious || this.serial ? 1 : lane.turns.length)) {
        const turn = lane.turns[lane.started++];
        this.run(turn);
        this.undoIfFailed(turn, lane);
      } else break;
    }
    if (lane.turns.length === 0) this.lanes.delete(key);
    // Last, because an owner may add the next turn at once.
    for (const turn of committed) turn.owner.committed(turn);
  }

  private undoIfFailed(turn: Turn, lane: Lane): void {
    if (!turn.failure) return;
    if (turn.wrote || turn.failure.release) {
      lane.cautious = true;
      this.undoAfter(turn, lane);
    }
    turn.undo();
    if (turn.spareRest()) lane.started--;
  }

  private undoAfter(turn: Turn, lane: Lane): void {
    while (lane.turns[lane.started - 1] !== turn) {
      const later = lane.turns[--lane.started];
      later.undo();
      later.forgetFailures();
    }
  }
}
