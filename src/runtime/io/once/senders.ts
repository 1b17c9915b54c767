import { createHash } from 'node:crypto';
import { MAX_REMEMBERED_PACKETS, MAX_REMEMBERED_SENDERS } from '../../../base/limits.js';
import type { SenderLink } from '../../../connector/connector.js';
import type { WriteNote } from './note-list.js';
import { type LinkHooks, RedeliveryFilter } from './redelivery.js';
import { CONFIRMED, SenderSession, type StoredSession } from './sender-session.js';

const PREFIX = 'sender/';
/** Past this many packets in all, each session gives up those that are long acknowledged, but for a few. */
const MANY_PACKETS = 250_000;
const FEW_PACKETS = 64;
const ACKNOWLEDGED_WITHIN_MS = 120_000;
/** Past this many, whole sessions are forgotten. */
const MOST_PACKETS = 4_000_000;

/** The MQTT sessions that one source has heard from, in bounded memory. */
export class Senders {
  /** By the prefix of their notes, the least recently heard first. Each has its size when it was last saved. */
  private readonly sessions = new Map<string, { session: SenderSession; packets: number }>();
  private readonly unsaved = new Set<SenderSession>();
  private packets = 0;

  constructor(
    notes: ReadonlyMap<string, Buffer>,
    private readonly write: WriteNote,
  ) {
    for (const [prefix, stored] of storedSessions(notes)) this.file(new SenderSession(prefix, write, stored));
  }

  open(name: string, resumed: boolean, append: LinkHooks['append']): SenderLink {
    // A client id can be very long.
    const prefix = `${PREFIX}${createHash('sha256').update(name).digest('base64url').slice(0, 16)}/`;
    const session = this.sessions.get(prefix)?.session ?? new SenderSession(prefix, this.write);
    session.connectedAt = performance.now();
    if (!resumed) session.clear();
    this.file(session);
    return new RedeliveryFilter(session, { append, changed: () => this.unsaved.add(session), save: () => this.save() });
  }

  /** Call it in the same synchronous run as the appends, so that both reach the disk or neither does. */
  save(): void {
    for (const session of this.unsaved) {
      session.save();
      while (this.canSpareOldestPage(session)) session.packets.dropOldestPage();
      this.file(session);
    }
    this.unsaved.clear();
    if (!this.overfull) return;
    for (const { session } of this.sessions.values()) {
      this.unfile(session.prefix);
      session.clear();
      if (!this.overfull) return;
    }
  }

  private get overfull(): boolean {
    return this.sessions.size > MAX_REMEMBERED_SENDERS || this.packets > MOST_PACKETS;
  }

  private canSpareOldestPage({ packets, connectedAt }: SenderSession): boolean {
    const { leaves, savedAt } = packets.oldestPage;
    if (leaves >= MAX_REMEMBERED_PACKETS) return true;
    if (this.packets <= MANY_PACKETS || leaves < FEW_PACKETS) return false;
    return performance.now() - Math.max(savedAt, connectedAt) > ACKNOWLEDGED_WITHIN_MS;
  }

  private file(session: SenderSession): void {
    this.unfile(session.prefix);
    this.sessions.set(session.prefix, { session, packets: session.packets.length });
    this.packets += session.packets.length;
  }

  private unfile(prefix: string): void {
    this.packets -= this.sessions.get(prefix)?.packets ?? 0;
    this.sessions.delete(prefix);
  }
}

function storedSessions(notes: ReadonlyMap<string, Buffer>): Map<string, StoredSession> {
  const sessions = new Map<string, StoredSession>();
  for (const [key, value] of notes) {
    if (!key.startsWith(PREFIX)) continue;
    const cut = key.lastIndexOf('/') + 1;
    const [prefix, part] = [key.slice(0, cut), key.slice(cut)];
    const session = sessions.get(prefix) ?? { pages: [], confirmed: 0 };
    sessions.set(prefix, session);
    if (part === CONFIRMED) session.confirmed = Number(value.toString());
    else session.pages.push([Number(part), value]);
  }
  return sessions;
}
