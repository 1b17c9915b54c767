/** A minimum cut by shortest augmenting paths. */
const NOTHING = 1e-13;

interface Arc {
  to: number;
  left: number;
  back?: Arc;
}

export class Network {
  private readonly arcs: Arc[][];

  constructor(nodes: number) {
    this.arcs = Array.from({ length: nodes }, () => []);
  }

  connect(from: number, to: number, capacity: number): void {
    if (capacity <= NOTHING) return;
    const back: Arc = { to: from, left: 0 };
    back.back = { to, left: capacity, back };
    this.arcs[from].push(back.back);
    this.arcs[to].push(back);
  }

  /** The nodes on the source's side; of equal cuts, the one with fewest there. */
  cut(source: number, sink: number): Set<number> {
    for (;;) {
      const reached = new Map<number, Arc | undefined>([[source, undefined]]);
      for (const node of reached.keys()) {
        for (const arc of this.arcs[node]) if (arc.left > NOTHING && !reached.has(arc.to)) reached.set(arc.to, arc);
        if (reached.has(sink)) break;
      }
      if (!reached.has(sink)) return new Set(reached.keys());
      const path: Arc[] = [];
      for (let arc = reached.get(sink); arc?.back; arc = reached.get(arc.back.to)) path.push(arc);
      const flow = Math.min(...path.map(({ left }) => left));
      for (const arc of path) {
        arc.left -= flow;
        (arc.back as Arc).left += flow;
      }
    }
  }
}
