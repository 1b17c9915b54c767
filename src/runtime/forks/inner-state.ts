/**
 * Finds the state inside callbacks that a version would drop. A plan cannot tell, since what a callback returns is
 * known only once it is called, so each stored inner subscription is rebuilt.
 */
import { noop } from 'rxjs';
import { messageOf, type Problem } from '../../base/errors.js';
import type { KeyedState } from '../engine/keyed-state.js';
import { Replica } from '../engine/replica.js';
import { firingAfter } from '../engine/timers.js';
import { Turn } from '../engine/turn.js';
import { addressOfCell, outerOf } from '../subscription/graph.js';
import type { KeySubscription } from '../subscription/key-subscription.js';
import { NO_TIME } from '../time/node-time.js';
import type { Version } from './version.js';

const OPEN_INNER = /^([^[]*)\.inner\[(\d+)\]$/;
const BOOKKEEPING = /\.(listeners.*|kept|listening|joined|begun|ended\d+|open)$/;
const MOST_PER_KEY = 200;
const HINT =
  'Keep the operator in the callback, or pass --reset-state to drop the state. ' +
  'If it has only moved behind a new one of its kind, give the new one a name with named().';

export class InnerState {
  private readonly replica: Replica;

  constructor(
    private readonly version: Version,
    private readonly state: KeyedState,
  ) {
    version.enter();
    this.replica = new Replica(version.program, { waited: noop, untracked: noop, limitOverlap: noop, kept: new Map() });
  }

  /** What the version would lose of the key's state, by address. */
  lossesOf(key: string): Map<string, Problem> {
    const addresses = (this.state.get(key)?.all() ?? []).flatMap(({ name }) => {
      const inner = OPEN_INNER.exec(name);
      if (inner) return `${inner[1]}/${inner[2]}/`;
      return !BOOKKEEPING.test(name) && outerOf(addressOfCell(name)) ? addressOfCell(name) : [];
    });
    const losses = [...new Set(addresses)].slice(0, MOST_PER_KEY).flatMap((address) => {
      const loss = this.lossAt(key, address);
      return loss ? [[address, loss] as const] : [];
    });
    return new Map(losses);
  }

  /** Opens the key's subscription as a timer that nobody set would, in a turn that is then undone. */
  private lossAt(key: string, address: string): Problem | undefined {
    const { version, state, replica } = this;
    const { program } = version;
    const host = { program, state, touching: noop, resume: noop, broadcastValue: noop };
    const turn = Object.assign(new Turn(host, { committed: noop }, 0, NO_TIME), { key });
    turn.firing = firingAfter(undefined, '', 0);
    version.enter();
    replica.run(turn);
    const subscription = turn.subscription as KeySubscription | undefined;
    // The pipeline's own operators are compared in the plan.
    const isReached = !turn.failure && subscription?.running.has(address.replace(/\/\d+\/.*/s, ''));
    let found = false;
    if (isReached) replica.run(turn, () => (found = subscription?.find(address) !== undefined));
    const { failure } = turn;
    turn.undo();
    subscription?.drop();
    if (!isReached || (!failure && (found || address.endsWith('/')))) return undefined;

    const [operator, ...outers] = address.split(/\/\d+\//).reverse();
    const callback = `the callback of ${outers.join(' in ')}`;
    const near = new RegExp(`\\b${outers[0].replace(/#.*/, '').replace(/\W/g, '\\$&')}\\b`);
    const place = (failure && program.locate(failure.error)) || version.placeNear(near);
    if (!failure) {
      const message = `${callback} no longer has ${operator}, whose state would be dropped (key "${key}")`;
      return { message, place, hint: HINT };
    }
    return {
      message: `${callback} cannot rebuild an open inner subscription, whose state would be dropped (key "${key}"): ${messageOf(failure.error)}`,
      place,
      hint: 'Let the callback accept the values that the running version stored, or pass --reset-state to drop the state.',
    };
  }
}
