/** By the prefix of a unit, in lower case: `m` for MB, `mi` for MiB. */
export const BYTES_IN: Record<string, number> = {
  k: 1e3,
  m: 1e6,
  g: 1e9,
  t: 1e12,
  ki: 2 ** 10,
  mi: 2 ** 20,
  gi: 2 ** 30,
  ti: 2 ** 40,
};

/** As a workflow file would give it, to three digits. */
export function sizeText(bytes: number): string {
  const unit = ['T', 'G', 'M', 'k'].find((prefix) => bytes >= BYTES_IN[prefix.toLowerCase()]) ?? '';
  return `${Number((bytes / (BYTES_IN[unit.toLowerCase()] ?? 1)).toPrecision(3))}${unit}B`;
}
