/** Which of a source's mapped fields no record has had. Unlike a finding, this is taken back once one has. */

export interface UnseenField {
  /** The name or path that was looked for. */
  path: string;
  message: string;
  /** The message names a field that was probably meant. */
  suggests: boolean;
}

export interface FieldCensus {
  /** How many were looked at. */
  records: number;
  unseen: UnseenField[];
  /** Of the source's settings. The main thread sets it. */
  revision?: number;
}

/** Workers and runs each see some of the records, so a field is unseen only if none of them has seen it. */
export function joinCensus(earlier: FieldCensus | undefined, later: FieldCensus): FieldCensus {
  if (!earlier || earlier.revision !== later.revision) return later;
  const unseen = later.unseen.flatMap((field) => {
    const known = earlier.unseen.find(({ path }) => path === field.path);
    if (!known) return [];
    // The first words stay unless better ones come, so that the log has them once.
    return field.suggests && !known.suggests ? field : known;
  });
  return { ...later, records: earlier.records + later.records, unseen };
}
