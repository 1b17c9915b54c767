/** The view sink. Its store commits the outbox's position with the records, and the sink's mark names that outbox. */

import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type BytesWriter, defineSink, type OpenContext } from '../connector/define.js';
import { ByteWriter } from '../storage/byte-writer.js';
import { writeOutputRecord } from '../storage/output-records.js';
import { SMALLEST_VIEW_BYTES } from '../storage/views/contracts.js';
import { sinkKeys } from '../workflow/schema/nodes.js';
import { list, mapping, oneOf, positiveDuration, text } from '../workflow/schema/values.js';
import { size } from '../workflow/schema/workflow.js';
import { VIEW_CONTENTS } from '../workflow/spec.js';

const MARK_PREFIX = 'view-';
/** A commit writes several pages and syncs twice, so on a light feed records gather for this long. */
const GATHER_MS = 200;
const LIGHT_BYTES = 100_000;

export const viewSink = defineSink({
  description: "Keeps each key's latest record and its past, for the API to answer from.",
  settings: mapping(
    {
      ...sinkKeys('view'),
      key: list(text('the name of a field, such as vehicle')),
      keep: positiveDuration('7d').prefault('7d'),
      size: size.prefault('4GB'),
      show: oneOf(VIEW_CONTENTS).optional(),
    },
    (given, refuse) => {
      if ((size.safeParse(given.size).data ?? Infinity) < SMALLEST_VIEW_BYTES)
        refuse('is too small', 'The least for a view is 1MB.', ['size']);
    },
  ),
  docs: {
    key: 'The field that says whose record it is, or a list of fields.',
    keep: 'How long a record stays after it was stored.',
    size: 'The most that it takes on disk. Past that, its oldest records are dropped.',
    show: 'What the dashboard shows its records as.',
  },
  route: { holds: 'time' },
  view: true,
  open: (_settings, context) => viewWriter(context),
});

function viewWriter({ writeView }: OpenContext): BytesWriter {
  if (!writeView) throw new Error('A view needs a running workflow.');
  let origin = '';
  return {
    async start(mark) {
      origin = mark?.startsWith(MARK_PREFIX) ? mark : MARK_PREFIX + randomBytes(8).toString('hex');
      return origin;
    },
    async writeBytes(records, receipt) {
      const out = new ByteWriter();
      for (const { id, route, payload } of records) writeOutputRecord(out, id, route, payload);
      const bytes = out.bytes();
      const refusals = await writeView({ origin, position: receipt.position, at: Date.now(), bytes });
      for (const [index, cause] of refusals) receipt.rejectForGood(records[index], cause);
      if (bytes.length < LIGHT_BYTES) await receipt.settled(records.length).then(() => sleep(GATHER_MS));
      return origin;
    },
  };
}
