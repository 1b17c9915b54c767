/**
 * Names the durable operators of a pipeline, or of what one callback returned. A name is the operator's kind and its
 * place among those of that kind, from the source on, so a stateless step changes none.
 */

import { noop, type Observable, Subscriber } from 'rxjs';
import { hash52 } from '../../base/key-groups.js';
import { ambient } from '../../operators/ambient.js';
import { behindStock, type Recipe, recipeOf } from '../../operators/durable.js';

export const HAND_MADE =
  'a hand-made Observable or Subject stays open here, and what it holds cannot be saved; ' +
  "build it from RxJS's operators, timers or a promise, or set `untracked: true` in the service";

/** One subscription to a durable operator. An observable that two branches use has two. */
export interface GraphNode {
  readonly name: string;
  readonly recipe: Recipe;
  /** For each of its inputs, the nodes that a subscription to it reaches. */
  readonly inputs: GraphNode[][];
  readonly provider?: GraphNode;
}

export class Graph {
  /** Upstream first. */
  readonly nodes: GraphNode[] = [];
  readonly providers = new Map<Recipe, GraphNode>();
  readonly outputs: GraphNode[];
  /** It subscribes to something that stays open and is not durable. */
  isHandMade = false;
  private adopted: Map<string, GraphNode> | undefined;
  private prefix = '';
  /** Names are counted among the nodes from here on. */
  private firstCounted = 0;

  /**
   * `providers` are those that were applied along with the output. A callback's graph has a `parent`. In the pipeline's
   * own, operators that have moved since an earlier version have `renames`, from their places to the names that they keep.
   */
  constructor(
    output$: Observable<unknown>,
    providers: Recipe[],
    private readonly untracked: boolean,
    readonly parent?: Graph,
    private readonly renames?: Record<string, string>,
  ) {
    this.outputs = this.reached(output$);
    for (const provider of providers) this.providerNode(provider);
  }

  /** Names an operator that a subscription reached through code which hid it. `place` says where. */
  adopt(place: string, recipe: Recipe): GraphNode {
    const known = this.adopted?.get(place);
    if (known?.recipe.kind === recipe.kind) return known;
    const node = this.apart(`${place}>`, recipe);
    this.adopted ??= new Map();
    this.adopted.set(place, node);
    return node;
  }

  /** Names an operator and those upstream of it, and leaves them out of `nodes`. */
  apart(prefix: string, recipe: Recipe): GraphNode {
    const { length } = this.nodes;
    Object.assign(this, { prefix, firstCounted: length });
    const node = this.nodeOf(recipe);
    this.nodes.length = length;
    return node;
  }

  private reached(observable: Observable<unknown>): GraphNode[] {
    const upstream = behindStock(observable);
    const recipe = recipeOf(upstream);
    if (recipe) return this.untracked && recipe.stock ? [] : [this.nodeOf(recipe)];
    // Looking through it means subscribing, which a callback's observable may not like twice.
    return this.parent || this.untracked ? [] : this.behind(upstream);
  }

  private behind(handMade$: Observable<unknown>): GraphNode[] {
    const claims = claimsOf(handMade$);
    this.isHandMade ||= !claims;
    return claims?.map((hidden) => this.nodeOf(hidden)) ?? [];
  }

  private nodeOf(recipe: Recipe): GraphNode {
    const provider = recipe.provider && this.providerNode(recipe.provider);
    const inputs = recipe.inputs.map((input) => this.reached(input));
    const node = { name: this.nameOf(recipe), recipe, inputs, provider };
    this.nodes.push(node);
    return node;
  }

  private providerNode(recipe: Recipe): GraphNode {
    for (let graph: Graph | undefined = this; graph; graph = graph.parent) {
      const known = graph.providers.get(recipe);
      if (known) return known;
    }
    const node = this.nodeOf(recipe);
    this.providers.set(recipe, node);
    return node;
  }

  private nameOf(recipe: Recipe): string {
    const { name, kind } = recipe;
    let count = 1;
    for (let at = this.firstCounted; at < this.nodes.length; at++) {
      const other = this.nodes[at].recipe;
      if (other.name === name && (name !== undefined || other.kind === kind)) count++;
    }
    const place = `${this.prefix}${kind}#${count}`;
    if (name === undefined) return this.renames?.[place] ?? place;
    if (this.nodes.some((other) => other.recipe.name === name && other.recipe !== recipe) && !this.prefix) {
      throw new Error(`two states are named '${name}'; give each its own name`);
    }
    // These characters divide an address.
    const given = this.parent ? name.replace(/[./[]/g, '_') : name;
    return count > 1 ? `${given}#${count}` : given;
  }
}

const QUOTED_CODE = 300;

/** The start of the code of each unnamed operator's callbacks, and a hash of the rest. */
export function callbacksOf({ nodes }: Graph): Record<string, string> {
  const unnamed = nodes.filter(({ recipe }) => recipe.args && recipe.name === undefined);
  return Object.fromEntries(
    unnamed.map(({ name, recipe: { args = [] } }) => {
      // The compiler numbers the names that clash, so an edit elsewhere can change those digits.
      const words =
        args
          .filter((arg) => typeof arg === 'function')
          .join()
          .match(/[A-Za-z_$]+\d*|\S/g) ?? [];
      const code = words.map((word) => word.replace(/(?<=\D)\d+$/, '')).join(' ');
      return [name, code.length > QUOTED_CODE ? `${code.slice(0, QUOTED_CODE)} ${hash52(code)}` : code];
    }),
  );
}

/** One that gives this many at once is a list or a range. */
const PROBED_VALUES = 1000;

/** The durable operators that a hand-made observable subscribes to. None of them runs. Undefined if it stays open with none. */
function claimsOf(observable: Observable<unknown>): Recipe[] | undefined {
  const claims: Recipe[] = [];
  let values = 0;
  const probe: Subscriber<unknown> = new Subscriber({
    next: () => ++values > PROBED_VALUES && probe.unsubscribe(),
    error: noop,
    complete: noop,
  });
  const { slot } = ambient;
  ambient.slot = { untracked: false, claim: (recipe) => void claims.push(recipe as Recipe) };
  try {
    observable.subscribe(probe);
  } finally {
    ambient.slot = slot;
  }
  const staysOpen = !probe.closed;
  probe.unsubscribe();
  return staysOpen && claims.length === 0 ? undefined : claims;
}

/** The operator whose cell has this name. A variable follows a dot, and a member stands in brackets. */
export function addressOfCell(name: string): string {
  return name.replace(/\[.*/s, '').replace(/\.[^/]*$/, '');
}

/** No state's name has it. */
const BEFORE_SUBKEY = '\x1f';

export function cellOfSubkey(address: string, subkey: string | undefined): string {
  return subkey === undefined ? address : address + BEFORE_SUBKEY + subkey;
}

export const hasSubkey = (cell: string): boolean => cell.includes(BEFORE_SUBKEY);

export function splitSubkey(cell: string): [address: string, subkey?: string] {
  const at = cell.indexOf(BEFORE_SUBKEY);
  return at < 0 ? [cell] : [cell.slice(0, at), cell.slice(at + 1)];
}

/** The flattening operator and the inner subscription that an address lies in, if any. */
export function outerOf(address: string): [address: string, inner: string] | undefined {
  const found = /^(.*)\/(\d+)\/[^/]*$/s.exec(address);
  return found ? [found[1], found[2]] : undefined;
}
