/** A full disk is a pause, not a failure: a write that finds no room is made again, from its start, until it fits. */
import { constants } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../base/errors.js';

const RETRY_MS = 250;
/** By text, since an error from the checkpoint thread has no code. Older Nodes know EDQUOT only by its number. */
const NO_ROOM = new RegExp(
  `\\b(ENOSPC|EDQUOT)\\b|no space left|quota exceeded|system error -${constants.errno.EDQUOT}\\b`,
  'i',
);

export function isDiskFull(error: unknown): boolean {
  return NO_ROOM.test(messageOf(error));
}

/** For a write that may be left out: nothing that was acknowledged depends on it. */
export function unlessDiskFull(error: unknown): void {
  if (!isDiskFull(error)) throw error;
}

/** The writes of one workflow that are waiting for room. */
export class DiskSpace {
  onChange: () => void = () => {};
  private readonly waiting = new Set<{ path: string }>();
  private patient = true;

  /** Set while any write waits. */
  get problem(): string | undefined {
    const [first] = this.waiting;
    return first && `the disk is full, so ${first.path} cannot be written`;
  }

  waitsFor(path: string): boolean {
    for (const write of this.waiting) if (write.path === path) return true;
    return false;
  }

  /** `write` must write all its bytes each time: after a failed sync, a second sync alone proves nothing. */
  async persist(path: string, write: () => Promise<void>): Promise<void> {
    const waiter = { path };
    try {
      for (;;) {
        try {
          return await write();
        } catch (error) {
          if (!this.patient || !isDiskFull(error)) throw error;
        }
        if (!this.waiting.has(waiter)) {
          this.waiting.add(waiter);
          this.onChange();
        }
        await sleep(RETRY_MS);
      }
    } finally {
      if (this.waiting.delete(waiter)) this.onChange();
    }
  }

  /** For a stop: each write gets one more try, and then fails. */
  giveUp(): void {
    this.patient = false;
  }
}
