/** What the dashboard's routes answer. The browser app imports these too. */
import type { HistoryEntry, WorkflowStatus } from '../../runtime/public/handles.js';
import type { Diagram } from '../../workflow/diagram.js';
import type { Role } from '../tokens.js';

export interface Sample {
  /** Epoch milliseconds. */
  at: number;
  /** Messages a second that arrived, and that passed the whole graph. */
  input: number;
  throughput: number;
  lagMs?: number;
  p50?: number;
  p99?: number;
  replicas: number;
}

export interface Tiles {
  url: string;
  attribution?: string;
}

export interface Settings {
  role: Role;
  builtIns: string[];
  tiles?: Tiles;
}

export interface Overview {
  workflows: Pick<WorkflowStatus, 'name' | 'state'>[];
  status: WorkflowStatus;
  graph: Diagram;
  /** Records a second that each source and service emits. */
  outRates: Record<string, number>;
  samples: Sample[];
  /** Left out if its newest entry is the one that the page has. */
  history?: HistoryEntry[];
}

export interface Position {
  lat: number;
  lon: number;
}

export interface Vehicle extends Position {
  id: string;
  /** Metres a second. */
  speed?: number;
}

export interface Cell {
  cell: string;
  direction: string;
  level: string;
}

export interface Alert extends Partial<Position> {
  what: string;
  vehicle?: string;
  node: string;
  time: number;
}

/** What was seen after the cursor that the request gave. */
export interface MapUpdate {
  cursor: number;
  vehicles: Vehicle[];
  cells: Cell[];
  alerts: Alert[];
}
