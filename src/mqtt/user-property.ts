const USER_PROPERTY = 0x26;
const NAME = 'traceparent';
const LEAD = Buffer.concat([Buffer.of(USER_PROPERTY, 0, NAME.length), Buffer.from(NAME)]);

/** Finds the user property by its bytes, which spares parsing the others. */
export function traceparentIn(properties: Buffer): string | undefined {
  const found = properties.indexOf(LEAD);
  const start = found + LEAD.length + 2;
  if (found < 0 || start > properties.length) return undefined;
  return properties.toString('latin1', start, start + properties.readUInt16BE(start - 2));
}
