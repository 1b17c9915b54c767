/** How long an outbox's records have waited. They carry no time, so they count from when they were first seen. */

/** Beyond this, neighbours are merged, so a long outage takes no more memory. */
const MOST_MARKS = 1000;

export interface OutboxWait {
  /** That of the oldest record. */
  lagMs: number;
  /** For so long, records have waited and none has left. */
  stillMs: number;
}

export class OutboxWatch {
  /** Each stands for the records from the one before it up to `through`. */
  private marks: { through: number; at: number }[] = [];
  private moved = { delivered: -1, at: 0 };

  look(appended: number, delivered: number, now: number = performance.now()): OutboxWait {
    if (delivered !== this.moved.delivered) this.moved = { delivered, at: now };
    let marks = this.marks.filter(({ through }) => through > delivered);
    if (marks.length >= MOST_MARKS) marks = merged(marks);
    if (appended > (marks.at(-1)?.through ?? delivered)) marks.push({ through: appended, at: now });
    this.marks = marks;
    const since = marks[0]?.at ?? now;
    return { lagMs: Math.round(now - since), stillMs: now - Math.max(since, this.moved.at) };
  }
}

/** Gives a mark to its predecessor if they are less than twice the mean gap apart, which at least halves them. */
function merged(marks: OutboxWatch['marks']): OutboxWatch['marks'] {
  const gapMs = (2 * (marks[marks.length - 1].at - marks[0].at)) / marks.length;
  const kept = [marks[0]];
  for (const mark of marks) {
    const last = kept[kept.length - 1];
    if (mark.at - last.at <= gapMs) last.through = mark.through;
    else kept.push(mark);
  }
  return kept;
}
