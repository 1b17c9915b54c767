import type { VNode } from 'preact';
import { Table } from '../parts.js';
import type { PanelProps } from './inspector.js';

export function Machines({ live: { status } }: PanelProps): VNode {
  const rows = (status.nodes ?? []).map(({ name, site, slots, workers, tasks, leads, leaving }) => [
    name,
    site,
    slots,
    workers,
    tasks.length,
    leaving ? 'leaving' : leads ? 'leads' : 'follows',
  ]);
  return <Table head={['Machine', 'Site', 'Slots', 'Workers', 'Tasks', 'Role']} rows={rows} />;
}
